#include "client/kvctl/bench/options.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/units.h"

enum { LIST_MAX = 8, CONTEXT_MIN = 64, CONTEXT_MAX = 1 << 20, CONCURRENCY_MAX = 4096 };
enum { DAY_MS = 24 * 3600 * 1000 };

/* The flags from MODEL on apply only to a new run, not to show or compare. */
enum {
    OUTPUT,
    SVG,
    MODEL,
    FULL,
    BASELINES,
    BASELINE,
    WORKLOAD,
    CONTEXT,
    CONCURRENCY,
    RATE,
    MAX_TOKENS,
    REQUESTS,
    TIME,
    TIMEOUT,
    FIRST_TOKEN,
    INTER_TOKEN,
    END_TO_END,
    SEED,
    SAMPLES,
};

static const struct flag flags[] = {
    [OUTPUT] = {"output", 'o', "FILE", "save the JSON there too"},
    [SVG] = {"svg", 0, "FILE", "draw a chart"},
    [MODEL] = {"model", 'm', "REF", "the model, if not the daemon's default"},
    [FULL] = {"full", 0, NULL, "sweep workloads, contexts to 16384 and concurrency to 50"},
    [BASELINES] = {"baselines", 0, NULL, "measure what each technique gains"},
    [BASELINE] = {"baseline", 0, "no-reuse|serial|static|no-cache,...", "only these"},
    [WORKLOAD] = {"workload", 'w', "fixed|mixed|prefix|chat|pressure,...",
                  "what the clients send (mixed)"},
    [CONTEXT] = {"context", 0, "LIST", "the most tokens in a prompt and its reply (256,1024)"},
    [CONCURRENCY] = {"concurrency", 0, "LIST", "requests in flight (1,5,20)"},
    [RATE] = {"rate", 0, "LIST", "Poisson arrivals a second, in place of a closed loop"},
    [MAX_TOKENS] = {"max-tokens", 'n', "N", "tokens in a reply (64)"},
    [REQUESTS] = {"requests", 0, "N", "in each cell (as many as start in half of its time)"},
    [TIME] = {"time", 0, "DURATION", "the most that a cell may take (15s)"},
    [TIMEOUT] = {"timeout", 0, "DURATION", "the most that a request may take"},
    [FIRST_TOKEN] = {"first-token", 0, "DURATION", "goodput's target for the first token (2s)"},
    [INTER_TOKEN] = {"inter-token", 0, "DURATION", "for the mean time between tokens (200ms)"},
    [END_TO_END] = {"end-to-end", 0, "DURATION", "for the whole request"},
    [SEED] = {"seed", 0, "N", "of lengths, tokens and arrivals (1)"},
    [SAMPLES] = {"samples", 0, NULL, "put each request's times in the JSON"},
};

const struct usage bench_usage = {
    "bench",
    "[show FILE | compare OLD NEW]",
    "Measures throughput and latency under load, or shows or compares saved runs.",
    flags,
    ARRAY_SIZE(flags),
    .max_operands = 3,
    .reads_text = true};

/* Defaults, as they would be typed. */
struct preset {
    const char *workloads, *contexts, *concurrencies, *time;
};

static const struct preset quick = {"mixed", "256,1024", "1,5,20", "15s"};
static const struct preset gains = {"mixed,prefix", "256", "20", "20s"};
static const struct preset full = {"mixed,prefix,chat,pressure", "256,1024,4096,16384", "1,5,20,50",
                                   "60s"};

struct axis {
    double values[LIST_MAX];
    int n;
};

static int parse_member(size_t flag, const char *text, double *out, struct error *error)
{
    if (flag == RATE)
        return units_parse_number(text, 0.001, 100000, out, error);
    if (flag == WORKLOAD || flag == BASELINE) {
        int r = units_parse_choice(text, flag == WORKLOAD ? workload_names : baseline_names, error);
        *out = r;
        return r;
    }
    int64_t value = 0;
    int r = flag == CONTEXT ? units_parse_integer(text, CONTEXT_MIN, CONTEXT_MAX, &value, error)
                            : units_parse_integer(text, 1, CONCURRENCY_MAX, &value, error);
    *out = (double)value;
    return r;
}

static int add_members(size_t flag, const char *text, struct axis *axis, struct error *error)
{
    CLEANUP(freep) char *copy = xstrdup(text);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        double value;
        int r = parse_member(flag, word + strspn(word, " "), &value, error);
        if (r < 0)
            return r;
        for (int i = 0; i < axis->n; i++)
            if (axis->values[i] == value)
                return error_set(error, EINVAL, "'%s' is there twice", word);
        if (axis->n == LIST_MAX)
            return error_set(error, EINVAL, "it takes at most %d values", LIST_MAX);
        axis->values[axis->n++] = value;
    }
    return 0;
}

/* A flag that is repeated adds to its list. */
static int read_list(const struct cli *cli, size_t flag, const char *fallback, struct axis *out)
{
    struct error error;
    int r = 0;
    for (size_t i = 0; i < cli->n_given && r >= 0; i++)
        if (cli->given[i].flag == flag)
            r = add_members(flag, cli->given[i].value, out, &error);
    if (r >= 0 && out->n == 0 && fallback)
        r = add_members(flag, fallback, out, &error);
    return r < 0 ? cli_refuse(cli, flag, error.message) : 0;
}

static int read_duration(const struct cli *cli, size_t flag, const char *fallback, int64_t *ms)
{
    struct error error;
    if (units_parse_duration(cli_value(cli, flag) ?: fallback, ms, &error) < 0)
        return cli_refuse(cli, flag, error.message);
    return *ms > DAY_MS ? cli_refuse(cli, flag, "it must be at most a day") : 0;
}

struct sweep {
    struct axis workloads, contexts, concurrencies, rates, baselines;
};

/* Lists the cross product of the axes. Returns how many of the cells are baselines. */
static size_t list_cells(const struct sweep *sweep, struct options *out)
{
    int n_rates = MAX(sweep->rates.n, 1), n_loads = sweep->concurrencies.n * n_rates;
    int n = sweep->workloads.n * sweep->contexts.n * n_loads;
    out->cells = xcalloc(n, (1 + sweep->baselines.n) * sizeof *out->cells);
    for (int i = 0; i < n; i++) {
        struct cell cell = {
            .workload = (int)sweep->workloads.values[i / n_loads / sweep->contexts.n],
            .context = (int)sweep->contexts.values[i / n_loads % sweep->contexts.n],
            .concurrency = (int)sweep->concurrencies.values[i % n_loads / n_rates],
            .rate = sweep->rates.values[i % n_rates],
            .baseline = BASELINE_NONE,
        };
        out->cells[out->n_cells++] = cell;
        for (int j = 0; j < sweep->baselines.n; j++) {
            cell.baseline = (int)sweep->baselines.values[j];
            if (cell_makes_sense(cell))
                out->cells[out->n_cells++] = cell;
        }
    }
    return out->n_cells - n;
}

static int read_sweep(const struct cli *cli, const struct preset *preset, struct options *out)
{
    struct sweep sweep = {0};
    const char *baselines = cli_value(cli, BASELINES) ? "no-reuse,serial,static,no-cache" : NULL;
    int status;
    if ((status = read_list(cli, WORKLOAD, preset->workloads, &sweep.workloads)) ||
        (status = read_list(cli, CONTEXT, preset->contexts, &sweep.contexts)) ||
        (status = read_list(cli, RATE, NULL, &sweep.rates)) ||
        (status = read_list(cli, CONCURRENCY, sweep.rates.n ? "50" : preset->concurrencies,
                            &sweep.concurrencies)) ||
        (status = read_list(cli, BASELINE, baselines, &sweep.baselines)))
        return status;
    if (list_cells(&sweep, out) == 0 && sweep.baselines.n > 0)
        return output_fail(EXIT_USAGE,
                           "no baseline suits these cells: no-cache is for prefix and chat, the "
                           "rest for fixed and mixed, and serial and static need --concurrency "
                           "over 1");
    return 0;
}

static int read_run(const struct cli *cli, struct options *out)
{
    bool has_baselines = cli_value(cli, BASELINES) || cli_value(cli, BASELINE);
    const struct preset *preset = cli_value(cli, FULL) ? &full : has_baselines ? &gains : &quick;
    int status;
    if ((status = read_sweep(cli, preset, out)) ||
        (status = cli_integer(cli, MAX_TOKENS, 1, CONTEXT_MAX, &out->n_reply)) ||
        (status = cli_integer(cli, REQUESTS, 1, REQUESTS_MAX, &out->n_requests)) ||
        (status = cli_integer(cli, SEED, 0, INT64_MAX, &out->seed)) ||
        (status = read_duration(cli, TIME, preset->time, &out->time_ms)) ||
        (status = read_duration(cli, TIMEOUT, "0", &out->timeout_ms)) ||
        (status = read_duration(cli, FIRST_TOKEN, "2s", &out->slo.first_token_ms)) ||
        (status = read_duration(cli, INTER_TOKEN, "200ms", &out->slo.inter_token_ms)) ||
        (status = read_duration(cli, END_TO_END, "0", &out->slo.end_to_end_ms)))
        return status;
    return out->time_ms ? 0 : cli_refuse(cli, TIME, "a cell needs some time");
}

static int read_action(const struct cli *cli, struct options *out)
{
    struct error error;
    int r = units_parse_choice(cli->operands[0], (const char *[]){"show", "compare", NULL}, &error);
    if (r < 0)
        return output_fail(EXIT_USAGE, "%s; see kvctl bench --help", error.message);
    out->action = r;
    if (cli->n_operands != (out->action == ACTION_SHOW ? 2 : 3))
        return output_fail(EXIT_USAGE, "%s takes %s that --output or --json saved",
                           cli->operands[0], out->action == ACTION_SHOW ? "one file" : "two files");
    for (size_t flag = MODEL; flag < ARRAY_SIZE(flags); flag++)
        if (cli_value(cli, flag))
            return cli_refuse(cli, flag, "it is for a new run, not for saved ones");
    return 0;
}

int options_read(const struct cli *cli, struct options *out)
{
    *out = (struct options){
        .action = ACTION_RUN,
        .json_path = cli_value(cli, OUTPUT),
        .svg_path = cli_value(cli, SVG),
        .model = cli_value(cli, MODEL),
        .n_reply = 64,
        .seed = 1,
        .keeps_samples = cli_value(cli, SAMPLES),
    };
    if (out->json_path && out->svg_path && strcmp(out->json_path, out->svg_path) == 0)
        return cli_refuse(cli, SVG, "that is the file of --output");
    return cli->n_operands ? read_action(cli, out) : read_run(cli, out);
}

void options_free(struct options *options)
{
    free(options->cells);
}
