#include "daemon/expiry/expirer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/units.h"
#include "daemon/core/log.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

/* One pass over a state folder. */
struct pass {
    struct tiers *tiers;
    int64_t cutoff_ms, oldest_ms;
    bool has_failed, disk_is_full;
};

static void check(struct pass *pass, int result, const struct error *error)
{
    if (result < 0)
        log_error("the cache on disk could not be expired: %s", error->message);
    pass->has_failed |= result < 0;
    pass->disk_is_full |= result == -ENOSPC;
}

static void expire_tenant(struct pass *pass, const char *folder, uint32_t id)
{
    struct account account = {.id = id};
    struct store *store = store_new(folder);
    CLEANUP(keys_free) struct keys orphans = {0};
    CLEANUP(buf_free) struct buf pages = {0};
    struct error error;
    int64_t oldest_ms;
    check(pass, stored_keys_expire(store, pass->cutoff_ms, &orphans, &oldest_ms, &error), &error);
    check(pass, retention_erase(pass->tiers, &account, 0, &orphans, &error), &error);
    pass->oldest_ms = MIN(pass->oldest_ms, oldest_ms);
    while (retention_list_unchecked(pass->tiers, &account, &pages), pages.size > 0) {
        check(pass, stored_keys_audit(store, &pages, &error), &error);
        retention_apply_verdicts(pass->tiers, &pages);
    }
    store_free(store);
}

/* The folders and account ids must match tenants/tenant.c. Returns whether every store was seen. */
static bool expire_tenants(struct pass *pass, const char *state_dir)
{
    expire_tenant(pass, state_dir, 0);
    CLEANUP(freep) char *path = xasprintf("%s/tenants", state_dir);
    DIR *folders = opendir(path);
    if (!folders)
        return errno == ENOENT;
    int64_t uid;
    for (struct dirent *entry; (entry = readdir(folders));) {
        CLEANUP(freep) char *folder = xasprintf("%s/%s", path, entry->d_name);
        if (units_parse_integer(entry->d_name, 0, UINT32_MAX - 1, &uid, &(struct error){0}) >= 0)
            expire_tenant(pass, folder, (uint32_t)uid + 1);
    }
    closedir(folders);
    return true;
}

static struct pass run_pass(const char *state_dir, int64_t ttl_ms)
{
    CLEANUP(freep) char *pages_dir = xasprintf("%s/pages", state_dir);
    struct pass pass = {
        .tiers = tiers_new(
            &(struct tiers_config){pages_dir, .warn = log_error_message, .ttl_ms = ttl_ms}),
        .cutoff_ms = retention_cutoff_ms(ttl_ms),
        .oldest_ms = INT64_MAX,
    };
    tiers_scan(pass.tiers);
    bool saw_all = expire_tenants(&pass, state_dir);
    struct expiry_result files = retention_expire(pass.tiers, pass.cutoff_ms, saw_all);
    check(&pass, files.result, &files.error);
    pass.oldest_ms = MIN(pass.oldest_ms, files.oldest_ms);
    tiers_free(TAKE(pass.tiers));
    malloc_trim(0);
    return pass;
}

void expirer_set_timer(int timer, int64_t due_ms)
{
    struct itimerspec when = {0};
    due_ms = MAX(due_ms, 1);
    if (due_ms < INT64_MAX)
        when.it_value = (struct timespec){due_ms / 1000, due_ms % 1000 * NS_PER_MS};
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL);
}

/* Ignores events that have a name: those are about files in the folder, which the expirer itself
 * changes. */
static bool folder_was_touched(int watch)
{
    _Alignas(struct inotify_event) char events[sizeof(struct inotify_event) + NAME_MAX + 1];
    ssize_t size = read(watch, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (struct inotify_event *)&events[at];
        if (event->len == 0)
            return true;
        at += (ssize_t)(sizeof *event + event->len);
    }
    return false;
}

static void sleep_until(int timer, int watch, int64_t due_ms)
{
    struct pollfd fds[] = {{timer, POLLIN, 0}, {watch, POLLIN, 0}};
    expirer_set_timer(timer, due_ms);
    do
        poll(fds, ARRAY_SIZE(fds), -1);
    while (!fds[0].revents && !(fds[1].revents && folder_was_touched(watch)));
}

static int open_folder(const char *state_dir)
{
    return open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int expirer_run(const struct options *options)
{
    CLEANUP(freep) char *state_dir = options_state_dir(options);
    CLEANUP(closep) int timer = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC);
    /* Without a watch, the expirer learns of a new daemon only when it next wakes. */
    CLEANUP(closep) int watch = inotify_init1(IN_CLOEXEC);
    prctl(PR_SET_NAME, "kvserved-expire");
    for (;;) {
        inotify_add_watch(watch, state_dir, IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF);
        CLEANUP(closep) int folder = timer < 0 ? -1 : open_folder(state_dir);
        if (folder < 0 && errno != ENOENT) {
            log_error("cannot expire the cache in %s: %s", state_dir, strerror(errno));
            return EXIT_FAILURE;
        }
        if (folder < 0 || (flock(folder, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK))
            return EXIT_SUCCESS;
        struct pass pass = run_pass(state_dir, options->kv_ttl_ms);
        close(folder);
        folder = -1;
        if (!options->kv_ttl_ms || (pass.oldest_ms == INT64_MAX && !pass.disk_is_full))
            return pass.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
        int64_t due_ms =
            pass.oldest_ms < INT64_MAX ? pass.oldest_ms + options->kv_ttl_ms : INT64_MAX;
        sleep_until(timer, watch,
                    pass.has_failed ? MIN(due_ms, clock_unix_ms() + EXPIRER_RETRY_MS) : due_ms);
    }
}

/* The child gets none of the daemon's descriptors, so that no pipeline waits for it. */
void expirer_spawn(const char *state_dir, int64_t ttl_ms)
{
    CLEANUP(freep) char *folder = realpath(state_dir, NULL);
    CLEANUP(freep) char *ttl = xasprintf("%" PRId64 "ms", ttl_ms);
    if (!folder)
        return;
    const char *arguments[] = {"kvserved", "--expire", "--config", "/dev/null", "--state-dir",
                               folder,     "--kv-ttl", ttl,        NULL};
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawn_file_actions_addchdir_np(&actions, "/");
    pid_t pid;
    int r = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, (char **)arguments, environ);
    if (r == 0)
        log_line("process %d stays to expire the cache on disk", pid);
    else
        log_error(
            "cannot start `kvserved --expire`, so the cache on disk will not expire until the "
            "next start: %s",
            strerror(r));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
}

int expirer_take_over(const char *state_dir)
{
    int folder = open_folder(state_dir);
    if (folder >= 0) {
        TEMP_FAILURE_RETRY(flock(folder, LOCK_SH));
        futimens(folder, NULL);
    }
    return folder;
}
