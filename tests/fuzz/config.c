/* Fuzzes kvserved.conf: loads it with and without flags, and looks up one user's policy. */
#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/config/policy.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

/* Replaces machine_cpus (ld --wrap), whose walk through /sys would dominate the run. */
int __wrap_machine_cpus(void);
int __wrap_machine_cpus(void)
{
    return 1;
}

static void check_policy(const struct options *options)
{
    const struct peer peer = {1000, (gid_t[]){0, 100}, 2};
    struct quota quota = policy_quota(options, &peer, 1 << 30, UINT64_C(1) << 40);
    REQUIRE(quota.weight >= 1 && quota.weight <= 1000);
    REQUIRE(quota.n_connections >= 0 && quota.n_requests >= 0 && quota.n_sessions >= 0);
    REQUIRE(policy_admits(options, &peer) || !policy_is_admin(options, &peer));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(freep) char *flag = xasprintf("--config=%s/kvserved.conf", fuzz_folder());
    const char *argv[] = {"kvserved", flag, "--model=a", "--allow-user=7", "--weight=2", NULL};
    fuzz_write("kvserved.conf", (struct part){(const char *)data, size});

    CLEANUP(options_freep) struct options *plain = NULL;
    int r = options_load(2, (char **)argv, &plain, &error);
    if (r < 0) {
        REQUIRE(r != -EINVAL && strstr(error.message, "kvserved.conf"));
        fuzz_passed(r, &error);
        return 0;
    }
    check_policy(plain);

    /* Flags override the file, and these flags change no setting that needs a restart. */
    CLEANUP(options_freep) struct options *flagged = NULL;
    CLEANUP(buf_free) struct buf changes = {0};
    REQUIRE(options_load(ARRAY_SIZE(argv) - 1, (char **)argv, &flagged, &error) == 0);
    REQUIRE(flagged->n_models == 1 && flagged->allowed.users.n == 1 && flagged->limits.weight == 2);
    options_list_restart_changes(plain, flagged, &changes);
    REQUIRE(changes.size == 0);
    return 0;
}
