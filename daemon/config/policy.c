#include "daemon/config/policy.h"

#include <limits.h>

#include "common/base/units.h"

static const struct limits private_limits = {1, INT_MAX, INT_MAX, INT_MAX, LIMIT_NONE, LIMIT_NONE};
static const struct limits shared_limits = {1, 2048, 1024, 10000, "50%", "8G"};

static bool is_member(const struct peer *peer, id_t group)
{
    for (size_t i = 0; i < peer->n_groups; i++)
        if (peer->groups[i] == group)
            return true;
    return false;
}

static bool is_among(const struct peer *peer, const struct accounts *accounts)
{
    for (size_t i = 0; i < accounts->users.n; i++)
        if (accounts->users.ids[i] == peer->uid)
            return true;
    for (size_t i = 0; i < accounts->groups.n; i++)
        if (is_member(peer, accounts->groups.ids[i]))
            return true;
    return false;
}

bool policy_is_admin(const struct options *options, const struct peer *peer)
{
    return peer->uid == 0 || peer->uid == geteuid() ||
           (options->shared && is_among(peer, &options->admins));
}

bool policy_admits(const struct options *options, const struct peer *peer)
{
    const struct accounts *allowed = &options->allowed;
    bool is_open = allowed->users.n == 0 && allowed->groups.n == 0;
    return policy_is_admin(options, peer) ||
           (options->shared && (is_open || is_among(peer, allowed)));
}

static int count_or(int count, int otherwise)
{
    return count == OPTION_UNSET ? otherwise : count;
}

static void override(struct limits *limits, const struct limits *with)
{
    limits->weight = count_or(with->weight, limits->weight);
    limits->n_connections = count_or(with->n_connections, limits->n_connections);
    limits->n_requests = count_or(with->n_requests, limits->n_requests);
    limits->n_sessions = count_or(with->n_sessions, limits->n_sessions);
    limits->pinned = with->pinned ?: limits->pinned;
    limits->disk = with->disk ?: limits->disk;
}

/* Sizes were checked when they were read, so this fails only for a share too large to count. */
static uint64_t bytes_of(const char *size, uint64_t budget)
{
    uint64_t bytes;
    struct error ignored;
    return strcmp(size, LIMIT_NONE) == 0 || units_parse_size(size, budget, &bytes, &ignored) < 0
               ? UINT64_MAX
               : bytes;
}

struct quota policy_quota(const struct options *options, const struct peer *peer,
                          uint64_t pin_budget, uint64_t disk_budget)
{
    struct limits limits = options->shared ? shared_limits : private_limits;
    const struct limits *own = NULL;
    override(&limits, &options->limits);
    for (size_t i = 0; i < options->n_sections; i++) {
        const struct section *section = &options->sections[i];
        if (section->is_group && is_member(peer, section->id))
            override(&limits, &section->limits);
        else if (!section->is_group && section->id == peer->uid)
            own = &section->limits;
    }
    if (own)
        override(&limits, own);
    return (struct quota){
        .weight = limits.weight,
        .n_connections = limits.n_connections,
        .n_requests = limits.n_requests,
        .n_sessions = limits.n_sessions,
        .pinned_bytes = bytes_of(limits.pinned, pin_budget),
        .disk_bytes = bytes_of(limits.disk, disk_budget),
    };
}
