#include "client/kvctl/session/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

static const char *volatile unfinished;

static void remove_and_die(int number)
{
    if (unfinished)
        unlink(unfinished);
    signal(number, SIG_DFL);
    raise(number);
}

static void remove_on_signals(const char *path)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXFSZ};
    unfinished = path;
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
        if (signal(fatal[i], remove_and_die) == SIG_IGN)
            signal(fatal[i], SIG_IGN);
}

static int fail(const struct destination *destination, int code)
{
    return output_fail(EXIT_FAILURE, "cannot write %s: %s", destination->name, strerror(code));
}

int destination_open(const char *name, struct destination *out)
{
    *out = (struct destination){name, .fd = -1};
    if (strcmp(name, "-") == 0)
        return 0;
    struct stat info;
    if (stat(name, &info) == 0 && !S_ISREG(info.st_mode))
        return (out->fd = open(name, O_WRONLY | O_CLOEXEC)) < 0 ? fail(out, errno) : 0;

    out->path = realpath(name, NULL) ?: xstrdup(name);
    CLEANUP(freep) char *copy = xstrdup(out->path);
    CLEANUP(freep) char *temporary = xasprintf("%s/.kvctl-XXXXXX", dirname(copy));
    remove_on_signals(temporary);
    if ((out->fd = mkostemp(temporary, O_CLOEXEC)) < 0) {
        unfinished = NULL;
        return fail(out, errno);
    }
    out->temporary = TAKE(temporary);
    return 0;
}

int destination_write(struct destination *destination, const struct buf *bytes)
{
    if (destination->fd < 0)
        return output_buf(bytes);
    int r = file_write_all(destination->fd, bytes->data, bytes->size);
    return r < 0 ? fail(destination, -r) : 0;
}

int destination_commit(struct destination *destination)
{
    if (destination->temporary &&
        (fsync(destination->fd) < 0 || rename(destination->temporary, destination->path) < 0))
        return fail(destination, errno);
    unfinished = NULL;
    return 0;
}

void destination_close(struct destination *destination)
{
    if (unfinished)
        unlink(TAKE(unfinished));
    closep(&destination->fd);
    free(destination->path);
    free(destination->temporary);
}
