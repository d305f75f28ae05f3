/* Admission, administrators and quotas, as the settings give them for one user. Names were resolved
 * when the settings were read, so nothing here blocks. */
#pragma once

#include "daemon/config/options.h"

struct peer {
    uid_t uid;
    gid_t *groups; /* including the primary group */
    size_t n_groups;
};

/* INT_MAX or UINT64_MAX means unlimited. */
struct quota {
    int weight, n_connections, n_requests, n_sessions;
    uint64_t pinned_bytes, disk_bytes;
};

/* A private daemon admits its own user and root, and no setting adds to them. */
bool policy_admits(const struct options *options, const struct peer *peer);
bool policy_is_admin(const struct options *options, const struct peer *peer);

/* Later sources override earlier ones: the defaults, the global settings, the peer's [group]
 * sections in the file's order, and its [user] section. A share such as 50% is of the budget given.
 */
struct quota policy_quota(const struct options *options, const struct peer *peer,
                          uint64_t pin_budget, uint64_t disk_budget);
