#include "client/kvctl/connect.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/hub.h"
#include "client/kvctl/json.h"
#include "client/kvctl/programs.h"
#include "client/service.h"
#include "wire/address.h"

#define IDLE_EXIT "10m"

enum { READY_FD = 3, LOG_MAX = 1 << 20 };

/* In a child. It keeps nothing of the caller's but its environment, so no pipeline waits for it. */
static _Noreturn void become_daemon(const char *program, const char *socket, int log, int ready)
{
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    int null = open("/dev/null", O_RDWR);
    if (chdir("/") == 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 &&
        dup2(log, STDERR_FILENO) >= 0 && dup2(ready, READY_FD) >= 0 &&
        fcntl(READY_FD, F_SETFD, 0) >= 0) {
        closefrom(READY_FD + 1);
        execl(program, "kvserved", "--socket", socket, "--idle-exit", IDLE_EXIT, "--ready-fd", "3",
              (char *)NULL);
    }
    output_note("cannot run %s: %s", program, strerror(errno));
    _exit(EXIT_FAILURE);
}

static int explain_early_end(const char *log_path, struct error *error)
{
    CLEANUP(buf_free) struct buf log = {0};
    file_read(log_path, LOG_MAX, &log, error);
    buf_truncate(&log, log.size - (log.size > 0));
    const char *last_line = strrchr(buf_string(&log), '\n');
    return error_set(error, ECHILD, "%s (the log is %s)",
                     last_line ? last_line + 1 : buf_string(&log), log_path);
}

/* Returns once it listens. */
static int start_daemon(const char *socket, struct error *error)
{
    CLEANUP(freep) char *program = programs_find_daemon();
    CLEANUP(freep) char *log_path = xasprintf("%s.log", socket);
    CLEANUP(closep)
    int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    int ready[2];
    if (log < 0 || pipe2(ready, O_CLOEXEC) < 0)
        return error_errno(error, "cannot open %s", log_path);

    pid_t child = fork();
    if (child == 0)
        become_daemon(program, socket, log, ready[1]);
    int r = child < 0 ? error_errno(error, "cannot fork") : 0;
    close(ready[1]);
    char byte;
    if (r >= 0 && TEMP_FAILURE_RETRY(read(ready[0], &byte, 1)) != 1)
        r = explain_early_end(log_path, error);
    close(ready[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return r;
}

/* Under a lock, so that of many at once one starts the daemon and the rest find it. */
static int connect_private(kvc_client *client, struct error *error)
{
    struct sockaddr_un address;
    int r = address_of_user(&address, error);
    if (r < 0)
        return r;
    CLEANUP(freep) char *lock_path = xasprintf("%s.start", address.sun_path);
    CLEANUP(closep) int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return error_errno(error, "cannot lock %s", lock_path);

    if (kvc_connect(client, address.sun_path) >= 0)
        return 0;
    if ((r = start_daemon(address.sun_path, error)) < 0)
        return r;
    r = kvc_connect(client, address.sun_path);
    return r < 0 ? error_set(error, -r, "%s", kvc_error(client)) : 0;
}

const char *connect_named(const struct cli *cli)
{
    return cli->socket ?: file_env(ADDRESS_VARIABLE);
}

bool connect_has_service(void)
{
    return address_of_system((struct sockaddr_un[ADDRESS_SYSTEM_MAX]){0}) > 0;
}

bool connect_is_of_service(const char *socket)
{
    return strcmp(socket, ADDRESS_SHARED) == 0 ||
           strncmp(socket, ADDRESS_USERS "/", sizeof ADDRESS_USERS) == 0;
}

int connect_daemon(const struct cli *cli, kvc_client **out)
{
    kvc_client *client = *out = kvc_new();
    int r = kvc_connect(client, cli->socket);
    if (r >= 0)
        return 0;
    if (r == -EREMOTEIO || r == -ENOMEM)
        return output_fail(EXIT_FAILURE, "%s", kvc_error(client));
    if (connect_named(cli))
        return output_fail(EXIT_NO_DAEMON, "%s; is the daemon running?", kvc_error(client));
    if (connect_has_service())
        return output_fail(EXIT_NO_DAEMON, "%s; `kvctl doctor` may say why", kvc_error(client));

    struct error error;
    if (connect_private(client, &error) < 0)
        return output_fail(EXIT_NO_DAEMON, "cannot start a daemon: %s", error.message);
    return 0;
}

/* Pulling a model is of no use if the daemon would not see the result. */
char *connect_pull_advice(const kvc_client *client, const char *message)
{
    CLEANUP(freep) char *cache = hub_cache_folder();
    const char *theirs = string_of(kvc_greeting(client), "hub_cache");
    if (bool_of(kvc_greeting(client), "shared") && strstr(message, "has no model"))
        return xasprintf(
            "its administrator can add one, by `kvctl pull%s` and `model` in kvserved.conf",
            strcmp(theirs, SERVICE_MODELS) == 0 ? " --system" : "");
    if (!strstr(message, "kvctl pull") || !*theirs || strcmp(cache, theirs) == 0)
        return NULL;
    if (strcmp(theirs, SERVICE_MODELS) == 0)
        return xstrdup("the service has its own models: an administrator must pull with --system");
    if (bool_of(kvc_greeting(client), "shared"))
        return xasprintf("this shared daemon's models are in %s: its administrator must pull them",
                         theirs);
    return xasprintf("the daemon started with another cache than %s; `kvctl stop` ends it", cache);
}

int connect_report(const kvc_client *client, int result, const kvc_event *last)
{
    const kvc_value *keys = kvc_event_value(last);
    const char *code = string_of(keys, "code");
    output_end_progress();
    if (*string_of(keys, "warning"))
        output_note("warning: %s", string_of(keys, "warning"));
    if (result >= 0 && !*code)
        return 0;
    output_note("%s", *code ? string_of(keys, "message") : kvc_error(client));
    if (strcmp(code, "not_found") == 0) {
        CLEANUP(freep) char *advice = connect_pull_advice(client, string_of(keys, "message"));
        if (advice)
            output_note("%s", advice);
    }
    if (strcmp(code, "busy") == 0)
        return EXIT_BUSY;
    return result == -ECONNRESET ? EXIT_NO_DAEMON : EXIT_FAILURE;
}

/* The daemon has no estimate until some request has finished. */
static void show_place(int64_t position, int64_t wait_ms)
{
    if (wait_ms > 0)
        output_progress("number %" PRId64 " in the queue, about %s to wait", position,
                        output_duration(MAX(wait_ms, 100)).text);
    else
        output_progress("number %" PRId64 " in the queue", position);
}

int connect_show_progress(const kvc_event *event, void *unused)
{
    const kvc_value *keys = kvc_event_value(event);
    if (strcmp(kvc_event_name(event), "queued") == 0)
        show_place(int_of(keys, "position"), int_of(keys, "wait_ms"));
    else if (strcmp(kvc_event_name(event), "progress") == 0)
        output_progress("reading the prompt: %" PRId64 " of %" PRId64 " tokens",
                        int_of(keys, "computed_tokens"), int_of(keys, "prompt_tokens"));
    return 0;
}

int connect_call(const struct cli *cli, kvc_request *request, kvc_callback *callback, void *context,
                 kvc_event **done)
{
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    int status = connect_daemon(cli, &client);
    if (status)
        return status;
    int r = kvc_call(client, request, callback, context, done);
    return connect_report(client, r, *done);
}

int connect_print_text(const struct cli *cli, kvc_request *request)
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = connect_call(cli, request, NULL, NULL, &done);
    if (status || cli->json)
        return status ?: json_print_event(done);
    const kvc_value *text = event_get(done, "text");
    return output_write(kvc_value_string(text), kvc_value_size(text));
}

int connect_plan(kvc_client *client, const char *model, kvc_event **last)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("plan");
    kvc_request_add_string(request, "model", model);
    return kvc_call(client, request, NULL, NULL, last);
}

char *connect_model(const char *ref)
{
    if (!(ref = ref ?: file_env("KVSERVED_MODEL")))
        return NULL;
    /* The daemon has another working folder. */
    CLEANUP(freep) char *here = *ref != '/' && file_exists(ref) ? getcwd(NULL, 0) : NULL;
    return here ? xasprintf("%s/%s", here, ref) : xstrdup(ref);
}

void connect_add_model(kvc_request *request, const char *ref)
{
    CLEANUP(freep) char *model = connect_model(ref);
    if (model)
        kvc_request_add_string(request, "model", model);
}
