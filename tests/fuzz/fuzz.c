#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/utf8.h"

static char *folder;

void fuzz_fail(const char *file, int line, const char *condition)
{
    printf("%s:%d: %s is false\n", file, line, condition); /* run.py closes stderr. */
    fflush(stdout);
    abort();
}

bool fuzz_is_utf8(const char *text, size_t size)
{
    return utf8_valid_prefix(text, size) == size;
}

bool fuzz_passed(int result, struct error *error)
{
    REQUIRE(result >= 0 ||
            (error->message[0] && fuzz_is_utf8(error->message, strlen(error->message))));
    error->message[0] = '\0';
    return result >= 0;
}

struct part fuzz_take(struct part *rest)
{
    const char *end = memchr(rest->bytes, FUZZ_SEPARATOR, rest->size);
    struct part first = {rest->bytes, end ? (size_t)(end - rest->bytes) : rest->size};
    size_t taken = first.size + (end != NULL);
    *rest = (struct part){rest->bytes + taken, rest->size - taken};
    return first;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void)
{
    if (!folder) {
        folder = xasprintf("%s/fuzz-XXXXXX", file_env("TMPDIR") ?: "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

void fuzz_write(const char *name, struct part part)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", fuzz_folder(), name);
    unlink(path);
    if (part.size == 0)
        return;
    CLEANUP(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && file_write_all(fd, part.bytes, part.size) == 0);
}
