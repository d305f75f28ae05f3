/* What the settings allow a user. Nothing here looks a name up, so nothing blocks. */
#pragma once

#include "daemon/config/options.h"

struct peer {
    uid_t uid;
    gid_t *groups; /* with the primary one */
    size_t n_groups;
};

/* No limit is INT_MAX or UINT64_MAX. */
struct quota {
    int weight, n_connections, n_requests, n_sessions;
    uint64_t pinned_bytes, disk_bytes;
};

/* A private daemon admits its own user and root, and no setting adds to them. */
bool policy_admits(const struct options *options, const struct peer *peer);
bool policy_is_admin(const struct options *options, const struct peer *peer);

/* The budgets are what a share such as 50% is of. */
struct quota policy_quota(const struct options *options, const struct peer *peer,
                          uint64_t pin_budget, uint64_t disk_budget);
