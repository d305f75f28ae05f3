/*
 * kvctl perplexity: how well a model predicts a text, by the method of llama.cpp's
 * llama-perplexity. The text is cut into chunks of one context. Each is read from its start, with
 * BOS in place of its first token, and only its second half is counted, so that every counted token
 * has at least half a context before it.
 */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/common/connect.h"
#include "client/common/input.h"
#include "client/kvctl/commands.h"
#include "common/base/alloc.h"

/* The shortest chunk has two counted tokens, which a standard error needs. */
enum { CHUNK_MIN = 5, CHUNK_DEFAULT = 512, IN_FLIGHT_MAX = 8 };

enum { MODEL, CONTEXT, CHUNKS };

static const struct flag flags[] = {
    [MODEL] = {"model", 'm', "REF", "a GGUF file, a model folder, or a name from `kvctl models`"},
    [CONTEXT] = {"context", 0, "N", "tokens in a chunk (512)"},
    [CHUNKS] = {"chunks", 0, "N", "use only the first N chunks"},
};

static const struct usage usage = {"perplexity",
                                   "FILE",
                                   "Measures how well a model predicts a text. Lower is better.",
                                   flags,
                                   ARRAY_SIZE(flags),
                                   .max_operands = 1,
                                   .reads_text = true};

/* Of negative log probabilities. */
struct sums {
    double values, squares;
    int64_t n;
};

struct run {
    const struct cli *cli;
    kvc_client *client;
    struct tokens text;
    int32_t bos; /* or -1 */
    int64_t chunk_size, n_chunks;
    struct sums *chunks; /* per chunk, so that the total does not depend on the order of replies */
    struct sums so_far;
    char *model;
};

static void run_free(struct run *run)
{
    kvc_free(run->client);
    tokens_free(&run->text);
    free(run->chunks);
    free(run->model);
}

static void add_sums(struct sums *to, struct sums more)
{
    *to = (struct sums){to->values + more.values, to->squares + more.squares, to->n + more.n};
}

static double perplexity_of(struct sums sums)
{
    return exp(sums.values / (double)sums.n);
}

static double standard_error_of(struct sums sums)
{
    double n = (double)sums.n, mean = sums.values / n;
    return perplexity_of(sums) * sqrt(fmax(sums.squares / n - mean * mean, 0) / (n - 1));
}

static int tokenize(struct run *run, const struct buf *text)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("tokenize");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    CLEANUP(tokens_free) struct tokens plain = {0};
    connect_add_model(request, cli_value(run->cli, MODEL));
    kvc_request_add_text(request, "text", text->data, text->size);
    int r = kvc_call(run->client, request, connect_collect_ids, &plain, &done);

    const kvc_value *bos = event_get(done, "bos");
    run->bos = kvc_value_type(bos) == KVC_INT ? (int32_t)kvc_value_int(bos) : -1;
    if (run->bos >= 0 && plain.n > 0 && plain.ids[0] != run->bos)
        tokens_add(&run->text, run->bos);
    for (size_t i = 0; i < plain.n; i++)
        tokens_add(&run->text, plain.ids[i]);
    return connect_report(run->client, r, done);
}

static int64_t send_chunk(const struct run *run, int64_t index)
{
    const int32_t *ids = run->text.ids + index * run->chunk_size;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("score");
    connect_add_model(request, cli_value(run->cli, MODEL));
    kvc_request_begin_array(request, "tokens");
    for (int64_t i = 0; i < run->chunk_size; i++)
        kvc_request_add_int(request, NULL, i == 0 && run->bos >= 0 ? run->bos : ids[i]);
    kvc_request_end(request);
    return kvc_send(run->client, request);
}

static void count_chunk(struct run *run, int64_t index, const kvc_event *done)
{
    const kvc_value *logprobs = event_get(done, "logprobs");
    for (size_t i = run->chunk_size / 2; i < kvc_value_size(logprobs); i++) {
        double value = -kvc_value_double(kvc_value_at(logprobs, i));
        add_sums(&run->chunks[index], (struct sums){value, value * value, 1});
    }
    add_sums(&run->so_far, run->chunks[index]);
    run->model = run->model ?: xstrdup(string_of(kvc_event_value(done), "model"));
}

static int score_chunks(struct run *run)
{
    int64_t most = int_of(kvc_value_get(kvc_greeting(run->client), "limits"), "requests");
    int64_t ids[IN_FLIGHT_MAX] = {0}, indices[IN_FLIGHT_MAX];
    most = MAX(MIN(most, IN_FLIGHT_MAX), 1);
    run->chunks = xcalloc(run->n_chunks, sizeof *run->chunks);
    output_progress("chunk 0 of %" PRId64, run->n_chunks);
    for (int64_t n_sent = 0, n_done = 0; n_done < run->n_chunks;) {
        for (int slot = 0; slot < most && n_sent < run->n_chunks; slot++)
            if (!ids[slot] && (ids[slot] = send_chunk(run, indices[slot] = n_sent++)) < 0)
                return connect_report(run->client, (int)ids[slot], NULL);

        CLEANUP(kvc_event_freep) kvc_event *event = NULL;
        int r = kvc_wait_event(run->client, -1, &event);
        if (r < 0 || strcmp(kvc_event_name(event), "error") == 0)
            return connect_report(run->client, r, event);
        for (int slot = 0; slot < most && kvc_event_is_final(event); slot++) {
            if (!ids[slot] || ids[slot] != kvc_event_id(event))
                continue;
            ids[slot] = 0;
            count_chunk(run, indices[slot], event);
            output_progress("chunk %" PRId64 " of %" PRId64 ": %.4f", ++n_done, run->n_chunks,
                            perplexity_of(run->so_far));
        }
    }
    return 0;
}

static int print_result(const struct run *run)
{
    struct sums all = {0};
    for (int64_t i = 0; i < run->n_chunks; i++)
        add_sums(&all, run->chunks[i]);
    if (!run->cli->json) {
        CLEANUP(freep)
        char *line = xasprintf("perplexity %.4f +/- %.4f, over %" PRId64 " tokens in %" PRId64
                               " chunk%s of %" PRId64 "\n",
                               perplexity_of(all), standard_error_of(all), all.n, run->n_chunks,
                               plural(run->n_chunks), run->chunk_size);
        return output_string(line);
    }
    CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
    json_object_object_add(json, "model", json_object_new_string(run->model));
    json_object_object_add(json, "perplexity", json_object_new_double(perplexity_of(all)));
    json_object_object_add(json, "standard_error", json_object_new_double(standard_error_of(all)));
    json_object_object_add(json, "tokens", json_object_new_int64(all.n));
    json_object_object_add(json, "chunks", json_object_new_int64(run->n_chunks));
    json_object_object_add(json, "context", json_object_new_int64(run->chunk_size));
    return json_print(json);
}

int perplexity_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    if (cli.n_operands == 0)
        return cli_require(&cli, "FILE");

    CLEANUP(run_free) struct run run = {&cli, .chunk_size = CHUNK_DEFAULT, .n_chunks = INT32_MAX};
    CLEANUP(buf_free) struct buf text = {0};
    if ((status = cli_integer(&cli, CONTEXT, CHUNK_MIN, INT32_MAX, &run.chunk_size)) ||
        (status = cli_integer(&cli, CHUNKS, 1, INT32_MAX, &run.n_chunks)) ||
        (status = input_read(&cli, cli.operands[0], &text)) ||
        (status = connect_daemon(&cli, &run.client)) || (status = tokenize(&run, &text)))
        return status;
    int64_t n_tokens = (int64_t)run.text.n;
    if (n_tokens < CHUNK_MIN)
        return output_fail(EXIT_FAILURE, "%s has %" PRId64 " token%s, and at least %d are needed",
                           input_name(cli.operands[0]), n_tokens, plural(n_tokens), CHUNK_MIN);
    run.chunk_size = MIN(run.chunk_size, n_tokens);
    run.n_chunks = MIN(run.n_chunks, n_tokens / run.chunk_size);
    return score_chunks(&run) ?: print_result(&run);
}
