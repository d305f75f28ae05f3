#include "daemon/tenants/tenant.h"

#include <dirent.h>
#include <errno.h>
#include <pwd.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "common/base/utf8.h"
#include "libkv/session/store.h"

/* The owner's id and folder do not depend on its uid, so a state folder can move between users. */
static struct tenant *tenant_new(struct daemon *daemon, uid_t uid)
{
    bool is_owner = uid == geteuid();
    CLEANUP(freep) char *folder = xasprintf("%s/tenants/%u", daemon->state_dir, uid);
    struct tenant *tenant = xmalloc(sizeof *tenant);
    *tenant = (struct tenant){
        .uid = uid,
        .name = xasprintf("%u", uid),
        .account.id = is_owner ? 0 : uid + 1,
        .store = store_new(is_owner ? daemon->state_dir : folder),
    };
    store_queue_init(&tenant->store_queue);
    list_init(&tenant->load_queue);
    list_init(&tenant->locks);
    list_insert_before(&daemon->tenants, &tenant->link);
    return tenant;
}

static struct tenant *find(const struct daemon *daemon, uid_t uid)
{
    list_for_each (struct tenant, tenant, &daemon->tenants, link)
        if (tenant->uid == uid)
            return tenant;
    return NULL;
}

struct tenant *tenant_for(struct daemon *daemon, const struct peer *peer)
{
    uid_t uid = daemon->options->shared ? peer->uid : geteuid();
    struct tenant *tenant = find(daemon, uid) ?: tenant_new(daemon, uid);
    tenant->quota =
        policy_quota(daemon->settings, peer, daemon->compute->runner.pin_bytes, daemon->disk_bytes);
    tenant->account.weight = tenant->quota.weight;
    tenant->account.pin_limit = tenant->quota.pinned_bytes;
    tenant->account.disk_limit = tenant->quota.disk_bytes;
    return tenant;
}

/* A tenant's groups are unknown until it connects, so its first quota ignores [group] sections. */
void tenants_start(struct daemon *daemon)
{
    tenant_for(daemon, &(struct peer){.uid = geteuid()})->may_have_published = true;
    CLEANUP(freep) char *path = xasprintf("%s/tenants", daemon->state_dir);
    DIR *folders = daemon->options->shared ? opendir(path) : NULL;
    if (!folders)
        return;
    int64_t uid;
    for (struct dirent *entry; (entry = readdir(folders));)
        if (units_parse_integer(entry->d_name, 0, UINT32_MAX - 1, &uid, &(struct error){0}) >= 0)
            tenant_for(daemon, &(struct peer){.uid = (uid_t)uid})->may_have_published = true;
    closedir(folders);
}

void tenants_free(struct daemon *daemon)
{
    list_for_each (struct tenant, tenant, &daemon->tenants, link) {
        store_free(tenant->store);
        memory_keys_free(&tenant->memory_keys);
        free(tenant->name);
        free(tenant);
    }
}

int tenant_check_bytes(const struct tenant *tenant, size_t size, struct error *error)
{
    size_t held = tenant->held_bytes;
    if (held + size > TENANT_BYTES_MAX)
        return error_set(error, EBUSY,
                         "%zu bytes of your prompts are already waiting; try again later", held);
    return 0;
}

int peer_of_socket(int fd, struct peer *out)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials, groups_size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
        credentials.uid == (uid_t)-1)
        return -EPERM;
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size);
    *out = (struct peer){credentials.uid, xmalloc(sizeof(gid_t) + groups_size), 1};
    out->groups[0] = credentials.gid;
    if (groups_size &&
        getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, out->groups + 1, &groups_size) == 0)
        out->n_groups += groups_size / sizeof(gid_t);
    return 0;
}

char *peer_look_up_name(uid_t uid)
{
    char buffer[16384];
    struct passwd entry, *found;
    if (getpwuid_r(uid, &entry, buffer, sizeof buffer, &found) != 0 || !found)
        return NULL;
    size_t size = strlen(entry.pw_name);
    return utf8_valid_prefix(entry.pw_name, size) == size ? xstrdup(entry.pw_name) : NULL;
}
