#include "client/kvctl/bench/target.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "client/common/json.h"
#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/machine.h"
#include "common/base/units.h"

enum { WARM_UP_TOKENS = 8 };

/*
 * Rare words have high token ids, so tokenizing these gives a lower bound on the vocabulary size.
 */
static const char sample[] =
    "The zealous archaeologist quizzically juxtaposed a labyrinthine "
    "manuscript with kaleidoscopic photographs of Mediterranean caf\u00e9s.";

static kvc_request *new_request(const struct target *target, const char *op)
{
    kvc_request *request = kvc_request_new(op);
    if (target->ref)
        kvc_request_add_string(request, "model", target->ref);
    return request;
}

static int note_ids(const kvc_event *event, void *context)
{
    struct target *target = context;
    const kvc_value *ids = event_get(event, "tokens");
    for (size_t i = 0; i < kvc_value_size(ids); i++)
        target->n_ids = MAX(target->n_ids, (int)kvc_value_int(kvc_value_at(ids, i)) + 1);
    return 0;
}

static int find_ids(struct target *target)
{
    CLEANUP(kvc_request_freep) kvc_request *request = new_request(target, "tokenize");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    kvc_request_add_string(request, "text", sample);
    int r = kvc_call(target->client, request, note_ids, target, &done);
    return connect_report(target->client, r, done);
}

static int warm_up(struct target *target)
{
    CLEANUP(kvc_request_freep) kvc_request *request = new_request(target, "generate");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    kvc_request_add_string(request, "prompt", sample);
    kvc_request_add_int(request, "max_tokens", WARM_UP_TOKENS);
    kvc_request_add_bool(request, "truncate", true);
    kvc_request_add_bool(request, "ignore_eos", true);
    kvc_request_add_bool(request, "cache", false);
    output_progress("loading the model");
    int r = kvc_call(target->client, request, connect_show_progress, NULL, &done);
    target->name = xstrdup(string_of(kvc_event_value(done), "model"));
    return connect_report(target->client, r, done);
}

static int ask_status(struct target *target)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    int r = kvc_call(target->client, request, NULL, NULL, &target->status);
    return connect_report(target->client, r, target->status);
}

/* The daemon's plan for one sequence. The caller frees it. After a failure, it has no figures. */
static kvc_event *ask_plan(const struct target *target, int64_t n_tokens)
{
    CLEANUP(kvc_request_freep) kvc_request *request = new_request(target, "plan");
    kvc_event *plan = NULL;
    kvc_request_add_int(request, "context", n_tokens);
    kvc_call(target->client, request, NULL, NULL, &plan);
    return plan;
}

int target_open(const struct cli *cli, const char *model, int64_t timeout_ms, struct target *out)
{
    *out = (struct target){.ref = connect_model(model), .n_ids = 1};
    int status;
    if ((status = connect_daemon_within(cli, timeout_ms, &out->client)) ||
        (status = find_ids(out)) || (status = warm_up(out)) || (status = ask_status(out)))
        return status;
    if (!target_model(out, out->status))
        return output_fail(EXIT_BUSY, "%s was unloaded at once, for another model", out->name);
    CLEANUP(kvc_event_freep) kvc_event *plan = ask_plan(out, 1);
    out->has_snapshots = int_of(kvc_event_value(plan), "snapshot_bytes") > 0;
    out->token_bytes = int_of(kvc_event_value(plan), "token_bytes");
    size_t n_others = kvc_value_size(event_get(out->status, "requests"));
    if (n_others > 0)
        output_note("warning: the figures will suffer from %zu other request%s to the daemon",
                    n_others, plural((int64_t)n_others));
    return 0;
}

void target_close(struct target *target)
{
    kvc_event_free(target->status);
    kvc_free(target->client);
    free(target->name);
    free(target->ref);
}

const kvc_value *target_model(const struct target *target, const kvc_event *status)
{
    const kvc_value *models = event_get(status, "models");
    for (size_t i = 0; i < kvc_value_size(models); i++)
        if (strcmp(string_of(kvc_value_at(models, i), "name"), target->name) == 0)
            return kvc_value_at(models, i);
    return NULL;
}

int64_t target_gpu_bytes(const struct target *target)
{
    const kvc_value *model = target_model(target, target->status);
    if (!event_get(target->status, "device"))
        return -1;
    return int_of(model, "weight_bytes") + int_of(model, "scratch_bytes");
}

/* Sizes of KV are in bytes for a model with snapshots, and otherwise in tokens. */
static int64_t pool_size(const struct target *target)
{
    const kvc_value *kv = kvc_value_get(target_model(target, target->status), "kv");
    return int_of(kv, "pages") * int_of(kv, target->has_snapshots ? "page_bytes" : "page_tokens");
}

static int64_t sequence_size(const struct target *target, int64_t n_tokens)
{
    if (!target->has_snapshots)
        return n_tokens;
    CLEANUP(kvc_event_freep) kvc_event *plan = ask_plan(target, n_tokens);
    return int_of(kvc_event_value(plan), "sequence_bytes");
}

/* What each of a cell's requests adds to the first. Only full attention shares a prefix's KV. */
static int64_t further_size(const struct target *target, const struct work *work)
{
    struct kv_demand each = workload_kv_demand(work);
    return sequence_size(target, each.n_tokens) -
           each.n_shared * (target->has_snapshots ? target->token_bytes : 1);
}

/* The caller frees the text. `unit` follows a count of tokens. */
static char *describe_size(const struct target *target, int64_t size, const char *unit)
{
    return target->has_snapshots ? xstrdup(units_size(size).text)
                                 : xasprintf("%" PRId64 "%s", size, unit);
}

/* Appends the CPU's model name, which /proc/cpuinfo lacks on some architectures. */
static void add_processor(struct buf *out)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256], name[sizeof line];
    while (file && out->size == 0 && fgets(line, sizeof line, file))
        if (sscanf(line, "model name : %255[^\n]", name) == 1)
            buf_add_string(out, name);
    if (file)
        fclose(file);
    encoding_sanitize_utf8(out);
}

/* The socket is local, so this machine is the daemon's. */
static void describe_machine(struct json_object *machine)
{
    struct utsname system = {0};
    CLEANUP(buf_free) struct buf processor = {0};
    uname(&system);
    add_processor(&processor);
    put_string(machine, "cpu", processor.size ? processor.data : system.machine);
    put_int(machine, "cpus", machine_cpus());
    put_int(machine, "memory_bytes", (int64_t)machine_memory());
    put_string(machine, "architecture", system.machine);
    put_string(machine, "kernel", system.release);
}

static void copy(struct json_object *to, const kvc_value *from, const char *const *keys)
{
    for (; *keys; keys++)
        json_object_object_add(to, *keys, json_from_value(kvc_value_get(from, *keys)));
}

void target_describe(const struct target *target, struct json_object *results)
{
    const kvc_value *status = kvc_event_value(target->status);
    const kvc_value *gpu = kvc_value_get(status, "device");
    struct json_object *machine = put_object(results, "machine");
    describe_machine(machine);
    if (gpu)
        copy(put_object(machine, "gpu"), gpu, (const char *[]){"name", "memory_bytes", NULL});

    struct json_object *daemon = put_object(results, "daemon");
    copy(daemon, status,
         (const char *[]){"version", "backend", "isa", "threads", "weights", "kv_type",
                          "kv_memory_bytes", "eviction", "speculate", "shared", NULL});
    put_int(daemon, "other_requests", (int64_t)kvc_value_size(kvc_value_get(status, "requests")));

    struct json_object *model = put_object(results, "model");
    copy(model, target_model(target, target->status),
         (const char *[]){"name", "architecture", "context", "weight_bytes", NULL});
    put_int(model, target->has_snapshots ? "pool_bytes" : "pool_tokens", pool_size(target));
}

char *target_skip_reason(const struct target *target, const struct work *work)
{
    struct cell cell = work->cell;
    int64_t context = int_of(target_model(target, target->status), "context");
    int64_t most = int_of(kvc_value_get(kvc_greeting(target->client), "limits"), "requests");
    int64_t pool = pool_size(target), longest = sequence_size(target, cell.context);
    int64_t all = longest + (cell.concurrency - 1) * further_size(target, work);
    bool wants_pressure = cell.workload == WORK_PRESSURE;
    if (cell.context > context && sequence_size(target, context + 1) <= pool)
        return xasprintf("the model's context is %" PRId64 " tokens", context);

    int64_t needed = wants_pressure && longest > pool ? longest : all;
    CLEANUP(freep) char *needed_text = describe_size(target, needed, " tokens");
    CLEANUP(freep) char *pool_text = describe_size(target, pool, "");
    if (longest > pool || (all > pool && !wants_pressure))
        return xasprintf("it needs %s of KV, and the pool holds %s; see kvserved's --kv-memory",
                         needed_text, pool_text);
    if (all <= pool && wants_pressure)
        return xasprintf("its %s put no pressure on a pool of %s", needed_text, pool_text);
    if (cell.concurrency > most)
        return xasprintf("the daemon takes %" PRId64 " request%s at once", most, plural(most));
    return NULL;
}
