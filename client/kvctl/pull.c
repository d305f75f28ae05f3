/* kvctl pull: a program of its own, so that the other commands start without loading libcurl. */
#include <errno.h>
#include <string.h>

#include "client/kvctl/commands.h"
#include "client/kvctl/output.h"
#include "client/kvctl/programs.h"

int pull_main(int argc, char **argv)
{
    CLEANUP(freep) char *path = programs_find_helper("kvctl-pull");
    argv[0] = path;
    execv(path, argv);
    return output_fail(EXIT_FAILURE, "cannot run %s: %s", path, strerror(errno));
}
