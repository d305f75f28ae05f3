/* kvctl gateway: serves HTTP APIs for editors and agents, as the calling user. */
#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "client/common/json.h"
#include "client/gateway/api/openai/openai.h"
#include "client/gateway/api/routes.h"
#include "client/gateway/core/models.h"
#include "client/gateway/http/key.h"
#include "client/gateway/http/listener.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

#define DEFAULT_LISTEN "127.0.0.1:8090"

enum { LISTEN, KEY_FILE, PRINT_KEY, MODEL, MAX_CONNECTIONS, TIMEOUT, KEEP_ALIVE, N_FLAGS };
enum { DRAIN_MS = 10000, FLUSH_GRACE_MS = 1000, SPARE_DESCRIPTORS = 32, DAY_MS = 86400000 };

static const struct flag flags[N_FLAGS] = {
    [LISTEN] = {"listen", 0, "HOST:PORT", "where to listen; default " DEFAULT_LISTEN},
    [KEY_FILE] = {"key-file", 0, "FILE", "holds the key, which is made on first use"},
    [PRINT_KEY] = {"print-key", 0, NULL, "print the key, unless another user has the port"},
    [MODEL] = {"model", 'm', "REF", "the model for requests that name none"},
    [MAX_CONNECTIONS] = {"max-connections", 0, "N", "default 512"},
    [TIMEOUT] = {"timeout", 0, "DURATION", "for a request to arrive; default 60s"},
    [KEEP_ALIVE] = {"keep-alive", 0, "DURATION", "the longest silence in a stream; default 10s"},
};

static const struct usage usage = {"gateway", NULL,
                                   "Serves the OpenAI API over HTTP. See kvctl-gateway(1).", flags,
                                   .n_flags = N_FLAGS};

struct program {
    struct cli cli;
    struct gateway gateway;
    struct http_options options;
    struct listener listener;
    char *key_path;
    struct event *terminate, *interrupt, *stop_timer;
    int n_stops;
};

static int read_duration(const struct cli *cli, size_t flag, int64_t *ms)
{
    struct error error;
    if (cli_value(cli, flag) && units_parse_duration(cli_value(cli, flag), ms, &error) < 0)
        return cli_refuse(cli, flag, error.message);
    return *ms < 1 || *ms > DAY_MS ? cli_refuse(cli, flag, "it must be from 1ms to 1d") : 0;
}

/* Raises RLIMIT_NOFILE to its hard limit, since a burst is accepted before any is evicted. */
static int read_max_connections(const struct cli *cli, int *out)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int64_t most = (int64_t)MIN(limit.rlim_max, 1 << 16) - SPARE_DESCRIPTORS, n = MIN(*out, most);
    int status = cli_integer(cli, MAX_CONNECTIONS, 1, most, &n);
    *out = (int)n;
    return status;
}

static int read_flags(struct program *program)
{
    const struct cli *cli = &program->cli;
    struct error error;
    if (listener_parse(cli_value(cli, LISTEN) ?: DEFAULT_LISTEN, &program->listener, &error) < 0)
        return cli_refuse(cli, LISTEN, error.message);
    int status;
    if ((status = read_duration(cli, TIMEOUT, &program->options.timeout_ms)) ||
        (status = read_duration(cli, KEEP_ALIVE, &program->gateway.keep_alive_ms)) ||
        (status = read_max_connections(cli, &program->options.max_connections)))
        return status;
    program->key_path =
        cli_value(cli, KEY_FILE) ? xstrdup(cli_value(cli, KEY_FILE)) : key_default_path();
    if (key_load(program->key_path, &program->gateway.key, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    return 0;
}

static int print_result(const struct program *program, const char *name, const char *value)
{
    CLEANUP(json_writer_free) struct json_writer line = {0};
    if (program->cli.json) {
        json_begin_object(&line, NULL);
        json_write_string(&line, name, value);
        json_write_string(&line, "key_file", program->key_path);
        json_end_object(&line);
    }
    buf_printf(&line.text, "%s\n", program->cli.json ? "" : value);
    return output_buf(&line.text);
}

static int print_key(const struct program *program)
{
    struct error error;
    if (listener_check_owner(&program->listener, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    return print_result(program, "key", program->gateway.key);
}

/*
 * Shutdown has three steps, each started by a signal or a timer: drain the replies in flight, fail
 * those that remain, then exit.
 */
static void on_stop(int number, short what, void *context)
{
    struct program *program = context;
    struct gateway *gateway = &program->gateway;
    if (program->n_stops++ == 0) {
        http_drain(gateway->http);
        loop_after(program->stop_timer, number == SIGINT ? 0 : DRAIN_MS);
    } else if (program->n_stops == 2) {
        upstream_abort(gateway->upstream, "the gateway is stopping");
        loop_after(program->stop_timer, FLUSH_GRACE_MS);
    } else {
        event_base_loopbreak(gateway->base);
    }
}

static int start(struct program *program, struct error *error)
{
    struct gateway *gateway = &program->gateway;
    struct event_base *base = gateway->base = event_base_new();
    if (!base)
        return error_errno(error, "cannot start the event loop");
    int r;
    if ((r = listener_open(&program->listener, error)) < 0 ||
        (r = upstream_new(base, &program->cli, &gateway->upstream, error)) < 0)
        return r;
    gateway->models = models_new(gateway->upstream, connect_model(cli_value(&program->cli, MODEL)));

    signal(SIGPIPE, SIG_IGN);
    program->terminate = loop_watch(base, SIGTERM, EV_SIGNAL | EV_PERSIST, on_stop, program);
    program->interrupt = loop_watch(base, SIGINT, EV_SIGNAL | EV_PERSIST, on_stop, program);
    program->stop_timer = loop_timer(base, on_stop, program);
    program->options.fd = program->listener.fd;
    return http_start(base, &program->options, &gateway->http, error);
}

static int serve(struct program *program)
{
    struct error error;
    if (start(program, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    CLEANUP(freep) char *url = listener_url(&program->listener);
    if (!program->listener.is_loopback)
        output_note("warning: other machines can reach %s, and neither the key nor the text is "
                    "encrypted; put TLS in front of it",
                    url);
    output_note("the base URL for OpenAI's clients is %s/v1, and the key is in %s", url,
                program->key_path);
    int status = print_result(program, "url", url);
    if (status)
        return status;
    /* Unsets NOTIFY_SOCKET, or a daemon that we start would report as this service. */
    sd_notifyf(true, "READY=1\nSTATUS=Listening on %s", url);
    event_base_dispatch(program->gateway.base);
    return 0;
}

static void program_free(struct program *program)
{
    struct gateway *gateway = &program->gateway;
    http_free(gateway->http);
    models_free(gateway->models);
    upstream_free(gateway->upstream);
    loop_free(program->terminate);
    loop_free(program->interrupt);
    loop_free(program->stop_timer);
    if (gateway->base)
        event_base_free(gateway->base);
    free(gateway->key);
    free(program->key_path);
    cli_free(&program->cli);
}

int main(int argc, char **argv)
{
    CLEANUP(program_free)
    struct program program = {
        .gateway.keep_alive_ms = 10000,
        .options = {.max_connections = 512,
                    .timeout_ms = 60000,
                    .write_failure = openai_write_failure,
                    .handle = routes_dispatch,
                    .context = &program.gateway},
    };
    int status = cli_parse(&usage, argc, argv, &program.cli);
    if (status != CLI_CONTINUE || (status = read_flags(&program)))
        return status;
    if (cli_value(&program.cli, PRINT_KEY))
        return print_key(&program);
    status = serve(&program);
    if (upstream_is_working(program.gateway.upstream))
        _exit(status); /* The worker may be blocked on a daemon that never answers. */
    return status;
}
