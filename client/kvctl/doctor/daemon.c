/* The doctor's checks of the daemon: whether it answers, and whether it has its models. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "client/common/service.h"
#include "client/kvctl/doctor/doctor.h"
#include "common/base/alloc.h"
#include "common/catalog/catalog.h"
#include "common/wire/address.h"

static kvc_client *waiting;
static volatile sig_atomic_t timed_out;

/* Interrupts a blocked call by shutting its socket down. The timer repeats, to catch retries. */
static void on_alarm(int number)
{
    timed_out = true;
    shutdown(kvc_fd(waiting), SHUT_RDWR);
}

static int ask_status(struct doctor *doctor)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    waiting = doctor->client;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    struct itimerval timer = {.it_value.tv_sec = doctor->timeout_s, .it_interval.tv_usec = 10000};
    setitimer(ITIMER_REAL, &timer, NULL);
    int r = kvc_connect(doctor->client, doctor->cli->socket);
    if (r >= 0 && (r = kvc_call(doctor->client, request, NULL, NULL, &doctor->status)) < 0)
        kvc_event_free(TAKE(doctor->status));
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return r < 0 && timed_out ? -ETIMEDOUT : r;
}

static void describe_daemon(struct doctor *doctor)
{
    const kvc_value *status = kvc_event_value(doctor->status);
    struct sockaddr_storage peer = {0};
    getpeername(kvc_fd(doctor->client), (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    const char *path = (const char *)&peer + offsetof(struct sockaddr_un, sun_path);
    doctor->uses_service = connect_is_of_service(path);
    doctor_report(doctor, SEVERITY_OK, "a %s kvserved %s, pid %" PRId64 ", answers at %s",
                  bool_of(status, "shared") ? "shared" : "private", string_of(status, "version"),
                  int_of(status, "pid"), path);

    if (strcmp(string_of(status, "version"), PACKAGE_VERSION) != 0) {
        doctor_report(doctor, SEVERITY_WARNING, "kvctl's version is another, " PACKAGE_VERSION);
        doctor_suggest_fix(doctor, "run `%s`",
                           doctor->uses_service ? "sudo systemctl restart kvserved" : "kvctl stop");
    }
}

static const char *fix_for(const struct doctor *doctor, int result)
{
    if (result == -ETIMEDOUT)
        return "if it is not still loading a model, restart it";
    if (result == -EREMOTEIO)
        return "ask its administrator, who sets who is admitted and their quotas in kvserved.conf";
    if (result == -EACCES)
        return "use a socket of your own, or ask its owner to open it and its folders to you";
    if (doctor->uses_service)
        return "see `journalctl -u kvserved`, then run `sudo systemctl restart kvserved.socket`";
    if (connect_named(doctor->cli))
        return "start kvserved with that --socket, or stop naming it by --socket "
               "or " ADDRESS_VARIABLE;
    return "end whatever holds that socket, and remove it";
}

void doctor_check_socket(struct doctor *doctor)
{
    int r = ask_status(doctor);
    if (r >= 0) {
        describe_daemon(doctor);
        return;
    }
    const char *named = connect_named(doctor->cli);
    doctor->uses_service = named ? connect_is_of_service(named) : connect_has_service();
    if (!named && !doctor->uses_service && (r == -ENOENT || r == -ECONNREFUSED)) {
        doctor_report(doctor, SEVERITY_OK,
                      "no daemon is running; kvctl starts one when it needs to");
        return;
    }
    if (r == -ETIMEDOUT)
        doctor_report(doctor, SEVERITY_PROBLEM, "the daemon gave no answer in %d s",
                      doctor->timeout_s);
    else
        doctor_report(doctor, SEVERITY_PROBLEM, "%s", kvc_error(doctor->client));
    doctor_suggest_fix(doctor, "%s", fix_for(doctor, r));
}

static void check_served(struct doctor *doctor, const char *name, enum severity if_unusable)
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    if (connect_plan(doctor->client, name, &done) >= 0) {
        doctor_report(doctor, SEVERITY_OK, "%s is there", name);
        return;
    }
    doctor_report(doctor, if_unusable, "%s", kvc_error(doctor->client));
    if (doctor->uses_service)
        doctor_suggest_fix(
            doctor, "run `sudo kvctl pull --system %s`, and see `model` in " SERVICE_CONFIG, name);
    else {
        CLEANUP(freep)
        char *advice = connect_pull_advice(doctor->client, kvc_error(doctor->client));
        doctor_suggest_fix(doctor, "%s",
                           advice ?: "pull it or put its files back, or name another model");
    }
}

/* A missing default model is only a warning if there are other models to choose with -m. */
static enum severity severity_without_default(void)
{
    CLEANUP(hub_models_free) struct hub_models cached = {0};
    catalog_list(&cached, NULL, &(struct error){0});
    return cached.n > 0 ? SEVERITY_WARNING : SEVERITY_PROBLEM;
}

static void check_pulled(struct doctor *doctor, const char *name, enum severity if_unusable)
{
    CLEANUP(freep) char *folder = NULL;
    struct error error;
    if (catalog_resolve(name, &folder, &error) >= 0) {
        doctor_report(doctor, SEVERITY_OK, "%s is there", name);
        return;
    }
    doctor_report(doctor, if_unusable, "%s", error.message);
    doctor_suggest_fix(doctor, "pull it, or name another model by KVSERVED_MODEL");
}

void doctor_check_models(struct doctor *doctor)
{
    if (!doctor->status && (doctor->uses_service || connect_named(doctor->cli)))
        return;
    void (*check)(struct doctor *, const char *, enum severity) =
        doctor->status ? check_served : check_pulled;

    CLEANUP(freep) char *named = connect_model(NULL);
    if (named)
        check(doctor, named, SEVERITY_PROBLEM);
    const kvc_value *available = event_get(doctor->status, "available");
    bool is_shared = bool_of(kvc_greeting(doctor->client), "shared");
    for (size_t i = 0; i < kvc_value_size(available); i++) {
        const char *name = kvc_value_string(kvc_value_at(available, i)) ?: "";
        if (is_shared || strcmp(name, DEFAULT_MODEL) != 0)
            check(doctor, name, SEVERITY_PROBLEM);
    }
    const char *usual = kvc_value_string(event_get(doctor->status, "model")) ?: DEFAULT_MODEL;
    if (!named && !is_shared && strcmp(usual, DEFAULT_MODEL) == 0) {
        CLEANUP(freep) char *config = doctor_user_config();
        check(doctor, usual,
              config && !doctor->status ? SEVERITY_WARNING : severity_without_default());
    }
}
