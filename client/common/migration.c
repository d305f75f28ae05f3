/*
 * Only a daemon reads a session store, so a private daemon is started for the migration, on a
 * socket that no other command uses. Each session is imported, atomically and durably, and only
 * then removed from the private store. If kvctl dies between the two, the next command recognises
 * the copy by its messages and finishes the move.
 *
 * A marker file records the sizes and mtimes of the emptied store's files. While they match,
 * commands skip the migration and start no daemon.
 */
#include "client/common/migration.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "client/common/connect.h"
#include "client/common/json.h"
#include "client/common/launch.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/utf8.h"
#include "common/wire/address.h"

#define MARKER_PATH "kvctl/handover"

/* A renamed session is a stem and a suffix, within the 128 bytes that a name may have. */
enum { STEM_MAX = 108, MARKER_MAX = 2 * PATH_MAX, CONFIG_MAX = 1 << 20 };

struct migration {
    const char *const *names;
    size_t n_names;
    kvc_client *private, *service;
    int64_t export_id;
    bool has_export_failed;
    size_t n_moved, n_left;
    bool has_left_needed;
};

static void migration_free(struct migration *migration)
{
    kvc_free(migration->private);
    kvc_free(migration->service);
}

static char *state_path(const char *name)
{
    return file_xdg_path("XDG_STATE_HOME", ".local/state", name);
}

static char *config_path(void)
{
    return file_xdg_path("XDG_CONFIG_HOME", ".config", "kvserved/kvserved.conf");
}

/* Whether the user's kvserved.conf sets state-dir, the only key that starts with "state". */
static bool has_own_state_dir(void)
{
    CLEANUP(freep) char *path = config_path();
    CLEANUP(buf_free) struct buf text = {0};
    file_read_text(path, CONFIG_MAX, &text, &(struct error){0});
    for (char *rest = text.data, *line; (line = strsep(&rest, "\r\n"));)
        if (strncasecmp(line + strspn(line, " \t\xc2\xa0"), "state", strlen("state")) == 0)
            return true;
    return false;
}

/* Appends the file's size and mtime. False if the file does not exist. */
static bool add_stamp(struct buf *out, const char *path)
{
    struct stat info = {0};
    bool exists = stat(path, &info) == 0;
    buf_printf(out, "%jd %jd.%09ld\n", (intmax_t)info.st_size, (intmax_t)info.st_mtim.tv_sec,
               info.st_mtim.tv_nsec);
    return exists;
}

/* Builds the marker's contents. False if there is no store in `folder`. */
static bool make_marker(const char *folder, struct buf *out)
{
    CLEANUP(freep) char *store = xasprintf("%s/sessions.db", folder);
    CLEANUP(freep) char *log = xasprintf("%s-wal", store);
    CLEANUP(freep) char *config = config_path();
    buf_printf(out, "%s\n", folder);
    add_stamp(out, log);
    add_stamp(out, config);
    return add_stamp(out, store);
}

/* Under `sudo -E`, root's command has a user's HOME, and must not take that user's sessions. */
static bool is_another_users(const char *folder)
{
    struct stat info;
    return stat(folder, &info) == 0 && info.st_uid != geteuid();
}

static bool may_have_sessions(void)
{
    CLEANUP(freep) char *path = state_path(MARKER_PATH);
    CLEANUP(buf_free) struct buf saved = {0};
    CLEANUP(buf_free) struct buf current = {0};
    file_read(path, MARKER_MAX, &saved, &(struct error){0});
    const char *end = strchr(buf_string(&saved), '\n');
    CLEANUP(freep)
    char *folder = end ? xmemdup(saved.data, end - saved.data) : state_path("kvserved");
    bool may_have_store = make_marker(folder, &current) || end || has_own_state_dir();
    return may_have_store && !is_another_users(folder) &&
           strcmp(current.data, buf_string(&saved)) != 0;
}

/* Errors are ignored: without a marker, the next command just checks again. */
static void save_marker(const char *folder)
{
    CLEANUP(freep) char *path = state_path(MARKER_PATH);
    CLEANUP(freep) char *parent = xstrdup(path);
    CLEANUP(buf_free) struct buf marker = {0};
    make_marker(folder, &marker);
    file_make_folders(dirname(parent), 0700, &(struct error){0});
    CLEANUP(closep) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && file_write_all(fd, marker.data, marker.size) < 0)
        unlink(path);
}

static int fail_with(const kvc_client *client, int result, struct error *error)
{
    return result < 0 ? error_set(error, -result, "%s", kvc_error(client)) : 0;
}

static bool has_code(const kvc_event *last, const char *code)
{
    return strcmp(string_of(kvc_event_value(last), "code"), code) == 0;
}

enum target_state { TARGET_FREE, TARGET_IS_COPY, TARGET_TAKEN };

/*
 * Classifies the service's session `target`. It is a copy if it starts with all the messages of the
 * private session `name`.
 */
static int classify_target(struct migration *migration, const char *name, const char *target,
                           struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *ours = json_object_new_array();
    CLEANUP(json_object_putp) struct json_object *theirs = json_object_new_array();
    CLEANUP(kvc_event_freep) kvc_event *last = NULL;
    int r = kvc_session_show(migration->service, target, json_collect, theirs, &last);
    if (r < 0)
        return has_code(last, "not_found") ? TARGET_FREE : fail_with(migration->service, r, error);
    if ((r = kvc_session_show(migration->private, name, json_collect, ours, NULL)) < 0)
        return fail_with(migration->private, r, error);
    for (size_t i = 0; i < json_length(ours); i++)
        if (!json_object_equal(json_object_array_get_idx(ours, i),
                               json_object_array_get_idx(theirs, i)))
            return TARGET_TAKEN;
    return TARGET_IS_COPY;
}

/* A kvc_source that passes the frames of the private daemon's export on. */
static int relay_frame(kvc_request *data, void *context)
{
    struct migration *migration = context;
    for (;;) {
        CLEANUP(kvc_event_freep) kvc_event *event = NULL;
        int r = kvc_wait_event(migration->private, -1, &event);
        if (r > 0 && kvc_event_id(event) != migration->export_id)
            continue;
        if (r < 0 || strcmp(kvc_event_name(event), "error") == 0) {
            migration->has_export_failed = true;
            return -EIO;
        }
        if (kvc_event_is_final(event))
            return 0;
        if (event_get(event, "messages")) {
            kvc_request_add_value(data, "messages", event_get(event, "messages"));
            kvc_request_add_value(data, "generated", event_get(event, "generated"));
            return 1;
        }
    }
}

static int copy_session(struct migration *migration, struct json_object *summary,
                        const char *target, struct error *error)
{
    CLEANUP(kvc_request_freep) kvc_request *export = kvc_request_new("session_export");
    kvc_request_add_session(export, json_get_string(summary, "name"));
    if ((migration->export_id = kvc_send(migration->private, export)) < 0)
        return fail_with(migration->private, (int)migration->export_id, error);

    static const char *const kept[] = {"model", "created_ms", "used_ms"};
    CLEANUP(kvc_request_freep) kvc_request *import = kvc_request_new("session_import");
    kvc_request_add_session(import, target);
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        json_add_to_request(import, kept[i], json_get(summary, kept[i]));
    migration->has_export_failed = false;
    int r = kvc_call_with_data(migration->service, import, relay_frame, migration, NULL);
    if (migration->has_export_failed)
        return error_set(error, EIO, "the private store could not be read");
    return fail_with(migration->service, r, error);
}

/* NAME, then NAME-private, NAME-private-2 and so on. */
static char *target_name(const char *name, int attempt)
{
    int size = (int)utf8_valid_prefix(name, MIN(strlen(name), STEM_MAX));
    return attempt == 0   ? xstrdup(name)
           : attempt == 1 ? xasprintf("%.*s-private", size, name)
                          : xasprintf("%.*s-private-%d", size, name, attempt);
}

static int move_session(struct migration *migration, struct json_object *summary,
                        struct error *error)
{
    const char *name = json_get_string(summary, "name");
    CLEANUP(freep) char *target = NULL;
    int r = TARGET_TAKEN;
    for (int attempt = 0; r == TARGET_TAKEN; attempt++) {
        free(target);
        target = target_name(name, attempt);
        r = classify_target(migration, name, target, error);
    }
    if (r < 0 || (r == TARGET_FREE && (r = copy_session(migration, summary, target, error)) < 0))
        return r;
    if (strcmp(name, target) != 0)
        output_note("the service has another session '%s', so your private one is now '%s'", name,
                    target);
    if (json_get_bool(summary, "pinned", false))
        output_note("the session '%s' was pinned; `kvctl session pin` pins it in the service",
                    target);
    return fail_with(migration->private, kvc_session_remove(migration->private, name, NULL), error);
}

/* Whether the command needs this private session. */
static bool is_needed(const struct migration *migration, const char *name, bool is_latest)
{
    for (size_t i = 0; i < migration->n_names; i++)
        if (migration->names[i] ? strcmp(migration->names[i], name) == 0 : is_latest)
            return true;
    return false;
}

/*
 * Moves the needed sessions, or the others. The caller moves the needed ones first, and `summaries`
 * is newest first, so the most useful sessions get in before the service's quota is full.
 */
static void move_sessions(struct migration *migration, struct json_object *summaries, bool needed)
{
    for (size_t i = 0; i < json_length(summaries); i++) {
        struct json_object *summary = json_object_array_get_idx(summaries, i);
        const char *name = json_get_string(summary, "name");
        struct error error;
        if (is_needed(migration, name, i == 0) != needed)
            continue;
        output_progress("moving the session '%s' to the system service", name);
        if (move_session(migration, summary, &error) >= 0) {
            migration->n_moved++;
            continue;
        }
        if (migration->n_left++ == 0 || needed)
            output_note("%sthe session '%s' stays in your private store, as it cannot be moved to "
                        "the system service: %s",
                        needed ? "" : "warning: ", name, error.message);
        migration->has_left_needed |= needed;
    }
}

static int call(kvc_client *client, const char *op, kvc_event **last)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new(op);
    return kvc_call(client, request, NULL, NULL, last);
}

/* Stops the private daemon and waits for its exit, by which time it has closed the store. */
static void stop_private(struct migration *migration, pid_t pid, int timeout_ms)
{
    CLEANUP(closep) int process = (int)syscall(SYS_pidfd_open, pid, 0);
    if (call(migration->private, "stop", NULL) < 0)
        return;
    for (kvc_event *event; kvc_wait_event(migration->private, timeout_ms ?: -1, &event) > 0;)
        kvc_event_free(event);
    if (process >= 0)
        poll(&(struct pollfd){process, POLLIN, 0}, 1, timeout_ms ?: -1);
}

/* Fails only if the private store cannot be listed. */
static int empty_store(struct migration *migration, int timeout_ms, struct error *error)
{
    struct sockaddr_un own;
    int r = address_of_user(&own, error);
    if (r < 0)
        return r;
    CLEANUP(freep) char *socket = xasprintf("%s.move", own.sun_path);
    CLEANUP(closep) int lock = launch_lock(socket, timeout_ms, error);
    if (lock < 0 || !may_have_sessions())
        return MIN(lock, 0);
    kvc_set_timeout(migration->private, timeout_ms);
    /* Skip the user's configuration, which would load models, unless it sets state-dir. */
    struct launch_flags flags = {
        {"--backend=cpu", has_own_state_dir() ? NULL : "--config=/dev/null"}};
    if ((r = launch_connect(migration->private, socket, flags, timeout_ms, error)) < 0)
        return r;

    CLEANUP(kvc_event_freep) kvc_event *status = NULL;
    CLEANUP(json_object_putp) struct json_object *summaries = json_object_new_array();
    r = call(migration->private, "status", &status);
    const char *folder = string_of(kvc_event_value(status), "state_dir");
    bool is_ours = !is_another_users(folder);
    if (r >= 0 && is_ours)
        r = kvc_session_list(migration->private, json_collect, summaries, NULL);
    if ((r = fail_with(migration->private, r, error)) >= 0) {
        move_sessions(migration, summaries, true);
        move_sessions(migration, summaries, false);
    }
    stop_private(migration, (pid_t)int_of(kvc_event_value(status), "pid"), timeout_ms);
    if (r >= 0 && is_ours && migration->n_left == 0)
        save_marker(folder);
    return r;
}

static bool service_has_all_needed(const struct migration *migration)
{
    for (size_t i = 0; i < migration->n_names; i++)
        if (!migration->names[i] ||
            kvc_session_show(migration->service, migration->names[i], NULL, NULL, NULL) < 0)
            return false;
    return true;
}

static bool reaches_service(const kvc_client *client)
{
    struct sockaddr_un peer = {0};
    socklen_t size = sizeof peer - 1;
    return getpeername(kvc_fd(client), (struct sockaddr *)&peer, &size) == 0 &&
           connect_is_of_service(peer.sun_path);
}

int migrate_sessions(const struct cli *cli, int64_t timeout_ms, const char *const *names,
                     size_t n_names)
{
    CLEANUP(freep) char *history = state_path("kvctl/history");
    unlink(history);
    if (connect_named(cli) || !connect_has_service() || !may_have_sessions())
        return 0;

    CLEANUP(migration_free) struct migration migration = {names, n_names, .private = kvc_new()};
    int status = connect_daemon_within(cli, timeout_ms, &migration.service);
    if (status || !reaches_service(migration.service))
        return status;
    struct error error;
    if (empty_store(&migration, connect_liveness_ms(timeout_ms), &error) < 0) {
        if (service_has_all_needed(&migration))
            return output_fail(0, "warning: cannot look for sessions in your private store: %s",
                               error.message);
        return output_fail(EXIT_FAILURE,
                           "your private store may have this session, but cannot be opened: %s; "
                           "mend that, or name the service's socket with --socket",
                           error.message);
    }
    if (migration.n_moved)
        output_note("moved %zu session%s from your private store to the system service",
                    migration.n_moved, plural((int64_t)migration.n_moved));
    return migration.has_left_needed ? EXIT_FAILURE : 0;
}
