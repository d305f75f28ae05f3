#include "client/kvctl/programs.h"

#include <libgen.h>

#include "base/alloc.h"

/* Paths relative to kvctl come first, so that a build folder or a moved prefix uses its own. */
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
    return find("kvserved", ".", BINDIR);
}

char *programs_find_helper(const char *name)
{
    return find(name, "../libexec/" PACKAGE, PKGLIBEXECDIR);
}
