#include "client/common/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "client/common/output.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

enum { OUTPUT_MAX = 64 << 10 };

/* Relative paths come first, so that a build folder or a moved prefix uses its own. */
static char *find(const char *name, const char *relative, const char *installed)
{
    CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : BINDIR, *places[] = {".", relative};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        CLEANUP(freep) char *path = xasprintf("%s/%s/%s", folder, places[i], name);
        if (access(path, X_OK) == 0)
            return realpath(path, NULL) ?: TAKE(path);
    }
    return xasprintf("%s/%s", installed, name);
}

char *programs_find_daemon(void)
{
    return find("kvserved", "../../bin", BINDIR);
}

int programs_exec(const char *name, char **argv)
{
    CLEANUP(freep) char *path = find(name, "../libexec/" PACKAGE, PKGLIBEXECDIR);
    argv[0] = path;
    execv(path, argv);
    return output_fail(EXIT_FAILURE, "cannot run %s: %s", path, strerror(errno));
}

int programs_run(const char *const argv[], struct buf *out)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child;
    int failed = posix_spawnp(&child, argv[0], &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    file_read_fd(ends[0], argv[0], OUTPUT_MAX, out, &(struct error){0});
    close(ends[0]);
    buf_truncate(out, out->size - (out->size > 0 && out->data[out->size - 1] == '\n'));

    int status;
    return failed || waitpid(child, &status, 0) < 0 || !WIFEXITED(status) ? -1
                                                                          : WEXITSTATUS(status);
}
