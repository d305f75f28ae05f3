#include "client/common/complete_names.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/file.h>

#include "client/common/connect.h"
#include "client/common/programs.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "common/catalog/catalog.h"
#include "common/wire/address.h"

enum { TIMEOUT_S = 2 };

/* A daemon that created its own socket holds this lock. Another user's is assumed held. */
static bool is_locked(const char *socket)
{
    CLEANUP(freep) char *path = xasprintf("%s.lock", socket);
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? errno == EACCES : flock(fd, LOCK_SH | LOCK_NB) < 0;
}

static bool is_active(const char *scope)
{
    CLEANUP(buf_free) struct buf output = {0};
    const char *argv[] = {"systemctl", scope, "is-active", "kvserved.service", NULL};
    return programs_run(argv, &output) == 0;
}

/* Checked first, since connecting to a stopped service's systemd socket would start it. */
static bool is_running(const char *socket)
{
    return file_exists(socket) &&
           (is_locked(socket) || is_active(connect_is_of_service(socket) ? "--system" : "--user"));
}

static void give_up(int number)
{
    _exit(0);
}

/* Connects to the daemon that a command would use, if it is already running; or NULL. */
static kvc_client *connect_if_running(const struct cli *cli)
{
    signal(SIGALRM, give_up);
    alarm(TIMEOUT_S);
    struct sockaddr_un addresses[1 + ADDRESS_SYSTEM_MAX] = {0};
    struct error error;
    int n = 1;
    if (connect_named(cli)) {
        address_from_path(connect_named(cli), addresses, &error);
    } else {
        address_of_user(addresses, &error);
        n += address_of_system(addresses + 1);
    }
    CLEANUP(kvc_freep) kvc_client *client = kvc_new();
    for (int i = 0; i < n; i++)
        if (is_running(addresses[i].sun_path) && kvc_connect(client, addresses[i].sun_path) >= 0)
            return TAKE(client);
    return NULL;
}

static kvc_event *ask(kvc_client *client, const char *op)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new(op);
    kvc_event *last = NULL;
    if (client)
        kvc_call(client, request, NULL, NULL, &last);
    return last;
}

void names_of_models(const struct cli *cli, names_visitor *visit, void *context)
{
    CLEANUP(kvc_freep) kvc_client *client = connect_if_running(cli);
    if (client && bool_of(kvc_greeting(client), "shared")) {
        CLEANUP(kvc_event_freep) kvc_event *status = ask(client, "status");
        const kvc_value *names = event_get(status, "available");
        for (size_t i = 0; i < kvc_value_size(names); i++)
            visit(kvc_value_string(kvc_value_at(names, i)) ?: "", "", context);
        return;
    }
    CLEANUP(hub_models_free) struct hub_models found = {0};
    catalog_list(&found, NULL, &(struct error){0});
    for (size_t i = 0; i < found.n; i++)
        visit(found.models[i].id, units_size(found.models[i].size_bytes).text, context);
}

struct listing {
    names_visitor *visit;
    void *context;
};

static int visit_session(const kvc_value *summary, void *context)
{
    const struct listing *listing = context;
    int64_t n_turns = int_of(summary, "turns");
    CLEANUP(freep) char *description = xasprintf("%" PRId64 " turn%s", n_turns, plural(n_turns));
    listing->visit(string_of(summary, "name"), description, listing->context);
    return 0;
}

void names_of_sessions(const struct cli *cli, names_visitor *visit, void *context)
{
    CLEANUP(kvc_freep) kvc_client *client = connect_if_running(cli);
    if (client)
        kvc_session_list(client, visit_session, &(struct listing){visit, context}, NULL);
}

void names_of_pins(const struct cli *cli, names_visitor *visit, void *context)
{
    CLEANUP(kvc_freep) kvc_client *client = connect_if_running(cli);
    CLEANUP(kvc_event_freep) kvc_event *list = ask(client, "cache_list");
    const kvc_value *pins = event_get(list, "pins");
    for (size_t i = 0; i < kvc_value_size(pins); i++) {
        const kvc_value *pin = kvc_value_at(pins, i);
        if (!bool_of(pin, "session"))
            visit(string_of(pin, "name"), units_size(int_of(pin, "bytes")).text, context);
    }
}
