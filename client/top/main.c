/* kvctl top: what the daemon is doing, live on a terminal and otherwise once. */
#include <math.h>
#include <poll.h>

#include "client/common/json.h"
#include "client/top/live.h"
#include "client/top/screen.h"
#include "common/base/units.h"

enum { INTERVAL_MIN_MS = 10, INTERVAL_MAX_MS = 3600 * 1000 };

static const struct flag interval_flag = {"interval", 'i', "DURATION",
                                          "the time between two looks at the daemon (1s)"};
static const struct usage usage = {
    "top", NULL, "Shows tenants, requests, throughput and the cache as they change; q leaves.",
    &interval_flag, .n_flags = 1};

static int read_interval(const struct cli *cli, int64_t *ms)
{
    struct error error;
    if (units_parse_duration(cli_value(cli, 0) ?: "1s", ms, &error) < 0)
        return cli_refuse(cli, 0, error.message);
    if (*ms < INTERVAL_MIN_MS || *ms > INTERVAL_MAX_MS)
        return cli_refuse(cli, 0, "it must be from 10ms to 1h");
    return 0;
}

static void add_rate(struct json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, isnan(value) ? NULL : json_object_new_double(value));
}

static struct json_object *add_rates(struct json_object *owner, struct rates rates)
{
    struct json_object *object = json_object_new_object();
    add_rate(object, "prompt_tokens", rates.prompt);
    add_rate(object, "output_tokens", rates.output);
    add_rate(object, "hits", rates.hits);
    json_object_object_add(owner, "rates", object);
    return object;
}

static int print_json(const kvc_event *status, struct period period)
{
    CLEANUP(json_object_putp) struct json_object *root = json_from_event(status);
    struct json_object *rates = add_rates(root, rates_of_all(period));
    add_rate(rates, "steps", rates_steps(period));
    add_rate(rates, "busy", rates_busy(period));
    json_object_object_add(rates, "period_ms", json_object_new_int64(rates_period_ms(period)));
    const kvc_value *tenants = event_get(status, "tenants");
    for (size_t i = 0; i < kvc_value_size(tenants); i++)
        add_rates(json_object_array_get_idx(json_object_object_get(root, "tenants"), i),
                  rates_of_tenant(period, kvc_value_at(tenants, i)));
    return json_print(root);
}

static int print_text(struct period period)
{
    CLEANUP(view_free) struct view view = {0};
    view_fill(&view, period);
    buf_printf(&view.summary, "\n%s\n%s", buf_string(&view.tenants), buf_string(&view.requests));
    return output_buf(&view.summary);
}

static int fetch_status(kvc_client *client, kvc_event **status)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    int r = kvc_call(client, request, NULL, NULL, status);
    return connect_report(client, r, *status);
}

static int print_once(const struct cli *cli, kvc_client *client, int64_t interval_ms)
{
    CLEANUP(kvc_event_freep) kvc_event *before = NULL;
    CLEANUP(kvc_event_freep) kvc_event *now = NULL;
    int status = fetch_status(client, &before);
    if (status)
        return status;
    poll(&(struct pollfd){.fd = kvc_fd(client)}, 1, (int)interval_ms); /* or until it hangs up */
    if ((status = fetch_status(client, &now)))
        return status;
    struct period period = {kvc_event_value(before), kvc_event_value(now)};
    return cli->json ? print_json(now, period) : print_text(period);
}

int main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    int64_t interval_ms;
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    if ((status = read_interval(&cli, &interval_ms)) || (status = connect_daemon(&cli, &client)))
        return status;
    if (!cli.json && screen_open())
        return live_run(client, interval_ms);
    return print_once(&cli, client, interval_ms);
}
