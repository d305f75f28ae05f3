/* kvserved: reads the settings, sets the process up, and runs the server. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "common/base/machine.h"
#include "daemon/check_config.h"
#include "daemon/core/log.h"
#include "daemon/expiry/expirer.h"
#include "daemon/server.h"

enum { EXIT_USAGE = 2 };

int main(int argc, char **argv)
{
    CLEANUP(options_freep) struct options *options = NULL;
    struct error error;
    int r = options_load(argc, argv, &options, &error);
    if (r < 0) {
        log_line("%s%s", error.message, r == -EINVAL ? "; see kvserved --help" : "");
        return r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    }
    if (r > 0)
        return EXIT_SUCCESS;
    if (options->check_config)
        return check_config(options) ? EXIT_SUCCESS : EXIT_FAILURE;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (options->expire)
        return expirer_run(options);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A fixed threshold turns off glibc's adaptive one, so that large blocks always go back to
     * the system when they are freed. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    /* Under RLIMIT_AS, each further arena would reserve 64 MiB of the address space. */
    if (machine_address_room() < UINT64_MAX)
        mallopt(M_ARENA_MAX, 1);

    struct compute compute;
    if (compute_choose(options, &compute, &error) < 0 ||
        (options->check_backend && compute_check(options, &compute, &error) < 0) ||
        (options->self_test && compute_self_test(&compute, &error) < 0)) {
        log_line("%s", error.message);
        return EXIT_FAILURE;
    }
    if (options->check_backend || options->self_test)
        return EXIT_SUCCESS;
    return server_run(options, &compute, argc, argv);
}
