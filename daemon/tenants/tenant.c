#include "daemon/tenants/tenant.h"

#include <dirent.h>
#include <errno.h>
#include <pwd.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "common/base/utf8.h"
#include "daemon/server.h"
#include "libkv/session/store.h"

/* The owner's id and folder do not depend on its uid, so a state folder can move between users. */
static struct tenant *tenant_new(struct server *server, uid_t uid)
{
    bool is_owner = uid == geteuid();
    CLEANUP(freep) char *folder = xasprintf("%s/tenants/%u", server->state_dir, uid);
    struct tenant *tenant = xmalloc(sizeof *tenant);
    *tenant = (struct tenant){
        .uid = uid,
        .name = xasprintf("%u", uid),
        .account.id = is_owner ? 0 : uid + 1,
        .store = store_new(is_owner ? server->state_dir : folder),
    };
    store_queue_init(&tenant->store_queue);
    list_init(&tenant->load_queue);
    list_init(&tenant->tickets);
    list_insert_before(&server->tenants, &tenant->link);
    return tenant;
}

static struct tenant *find(const struct server *server, uid_t uid)
{
    list_for_each (struct tenant, tenant, &server->tenants, link)
        if (tenant->uid == uid)
            return tenant;
    return NULL;
}

struct tenant *tenant_for(struct server *server, const struct peer *peer)
{
    uid_t uid = server->options->shared ? peer->uid : geteuid();
    struct tenant *tenant = find(server, uid) ?: tenant_new(server, uid);
    tenant->quota =
        policy_quota(server->settings, peer, server->compute->runner.pin_bytes, server->disk_bytes);
    tenant->account.weight = tenant->quota.weight;
    tenant->account.pin_limit = tenant->quota.pinned_bytes;
    tenant->account.disk_limit = tenant->quota.disk_bytes;
    return tenant;
}

/* Their groups are known only once they connect. */
void tenants_start(struct server *server)
{
    tenant_for(server, &(struct peer){.uid = geteuid()})->may_have_published = true;
    CLEANUP(freep) char *path = xasprintf("%s/tenants", server->state_dir);
    DIR *folders = server->options->shared ? opendir(path) : NULL;
    if (!folders)
        return;
    int64_t uid;
    for (struct dirent *entry; (entry = readdir(folders));)
        if (units_parse_integer(entry->d_name, 0, UINT32_MAX - 1, &uid, &(struct error){0}) >= 0)
            tenant_for(server, &(struct peer){.uid = (uid_t)uid})->may_have_published = true;
    closedir(folders);
}

void tenants_free(struct server *server)
{
    list_for_each (struct tenant, tenant, &server->tenants, link) {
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
