/* kvctl plan: the memory that a model, a context and a concurrency need, and what fits here. */
#include <inttypes.h>

#include "client/common/connect.h"
#include "client/common/json.h"
#include "client/kvctl/commands.h"
#include "common/base/units.h"

enum { MODEL, CONTEXT, CONCURRENCY, WEIGHTS, KV_TYPE };

static const struct flag flags[] = {
    [MODEL] = {"model", 'm', "REF", "the same as the argument"},
    [CONTEXT] = {"context", 0, "N", "tokens in each sequence (the model's context)"},
    [CONCURRENCY] = {"concurrency", 0, "N", "sequences at once (1)"},
    [WEIGHTS] = {"weights", 0, "native|q8_0|q4_0", "the format of the weights (the daemon's)"},
    [KV_TYPE] = {"kv-type", 0, "f16|q8|fp8|nvfp4", "and of the cache (the daemon's)"},
};

static const struct usage usage = {
    "plan", "[REF]",           "Shows the memory that a model needs, from its configuration alone.",
    flags,  ARRAY_SIZE(flags), .max_operands = 1};

static struct size_text size_of(const kvc_value *plan, const char *key)
{
    return units_size(int_of(plan, key));
}

static void add_dense_kv(struct buf *out, const kvc_value *plan)
{
    int64_t layers = int_of(plan, "layers"), heads = int_of(plan, "kv_heads");
    int64_t head_size = int_of(plan, "head_size"), token_bytes = int_of(plan, "token_bytes");
    int64_t concurrency = int_of(plan, "concurrency");
    double value_bytes = (double)token_bytes / (double)(2 * layers * heads * head_size);
    buf_printf(out,
               "  a token   %10s  2 x %" PRId64 " layer%s x %" PRId64 " KV head%s x %" PRId64
               " values x %g bytes (%s)\n",
               units_size(token_bytes).text, layers, plural(layers), heads, plural(heads),
               head_size, value_bytes, string_of(plan, "kv_type"));
    buf_printf(out, "  KV        %10s  that x %" PRId64 " tokens x %" PRId64 " sequence%s\n",
               size_of(plan, "kv_bytes").text, int_of(plan, "context"), concurrency,
               plural(concurrency));
}

/* For a model with sliding windows or recurrent state. */
static void add_grouped_kv(struct buf *out, const kvc_value *plan)
{
    int64_t concurrency = int_of(plan, "concurrency");
    buf_printf(out, "  a token   %10s  in the layers with full attention (%s)\n",
               size_of(plan, "token_bytes").text, string_of(plan, "kv_type"));
    buf_printf(out,
               "  snapshot  %10s  the other layers' windows or state, where a prefix is cached\n",
               size_of(plan, "snapshot_bytes").text);
    buf_printf(out, "  sequence  %10s  all layers, while it computes %" PRId64 " tokens\n",
               size_of(plan, "sequence_bytes").text, int_of(plan, "context"));
    buf_printf(out, "  KV        %10s  that x %" PRId64 " sequence%s\n",
               size_of(plan, "kv_bytes").text, concurrency, plural(concurrency));
}

static void add_needs(struct buf *out, const kvc_value *plan)
{
    int64_t n_parameters = int_of(plan, "parameters"), n_active = int_of(plan, "active_parameters");
    buf_printf(out, "  weights   %10s  %" PRId64 " parameters, ",
               size_of(plan, "weight_bytes").text, n_parameters);
    if (n_active > 0 && n_active < n_parameters)
        buf_printf(out, "%" PRId64 " active, ", n_active);
    buf_printf(out, "%s\n", string_of(plan, "weights"));
    if (int_of(plan, "snapshot_bytes") > 0)
        add_grouped_kv(out, plan);
    else
        add_dense_kv(out, plan);
    buf_printf(out, "  total     %10s\n", size_of(plan, "total_bytes").text);
}

static void add_fit(struct buf *out, const kvc_value *plan)
{
    int64_t context = int_of(plan, "context"), most = int_of(plan, "max_concurrency");
    buf_printf(out, "It %s: %s has %s, of which KV would get %s.\n",
               bool_of(plan, "fits") ? "fits" : "does not fit", string_of(plan, "backend"),
               size_of(plan, "memory_bytes").text, size_of(plan, "kv_room_bytes").text);
    buf_printf(out,
               "That is room for %" PRId64 " sequence%s of %" PRId64 " tokens, or %" PRId64
               " of %" PRId64 ".\n",
               most, plural(most), context, int_of(plan, "concurrency"),
               int_of(plan, "max_context"));
    if (context > int_of(plan, "model_context"))
        buf_printf(out, "The model's own context is only %" PRId64 " tokens.\n",
                   int_of(plan, "model_context"));
}

static int add_count(const struct cli *cli, size_t flag, kvc_request *request)
{
    int64_t count = 0;
    int status = cli_integer(cli, flag, 1, INT32_MAX, &count);
    if (count)
        kvc_request_add_int(request, flags[flag].name, count);
    return status;
}

int plan_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("plan");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    connect_add_model(request, cli.n_operands ? cli.operands[0] : cli_value(&cli, MODEL));
    kvc_request_add_string(request, "weights", cli_value(&cli, WEIGHTS));
    kvc_request_add_string(request, "kv_type", cli_value(&cli, KV_TYPE));
    if ((status = add_count(&cli, CONTEXT, request)) ||
        (status = add_count(&cli, CONCURRENCY, request)) ||
        (status = connect_call(&cli, request, NULL, NULL, &done)))
        return status;
    if (cli.json)
        return json_print_event(done);

    const kvc_value *plan = kvc_event_value(done);
    CLEANUP(buf_free) struct buf out = {0};
    buf_printf(&out, "%s\n", string_of(plan, "model"));
    add_needs(&out, plan);
    add_fit(&out, plan);
    return output_buf(&out);
}
