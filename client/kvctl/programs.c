#include "client/kvctl/programs.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>

#include "base/alloc.h"
#include "client/kvctl/output.h"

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

int programs_become(const char *name, char **argv)
{
    CLEANUP(freep) char *path = find(name, "../libexec/" PACKAGE, PKGLIBEXECDIR);
    argv[0] = path;
    execv(path, argv);
    return output_fail(EXIT_FAILURE, "cannot run %s: %s", path, strerror(errno));
}
