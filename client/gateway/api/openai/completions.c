/* POST /v1/completions */
#include <string.h>

#include "client/gateway/api/openai/common.h"
#include "client/gateway/core/sampling.h"
#include "common/base/alloc.h"
#include "common/base/utf8.h"

enum { DEFAULT_MAX_TOKENS = 16 };

enum column { TOKENS, TOKEN_LOGPROBS, TOP_LOGPROBS, TEXT_OFFSET, N_COLUMNS };

struct text_completion {
    struct completion completion;
    int n_choices;
    /* Each choice's output that is not yet sent. */
    struct choice {
        struct buf text;
        struct json_writer columns[N_COLUMNS];
        int64_t offset; /* in characters, from the start of the prompt */
    } * choices;
};

static int64_t count_characters(const char *text, size_t size)
{
    int64_t n = 0;
    for (size_t i = 0; i < size; i++)
        n += !utf8_is_continuation(text[i]);
    return n;
}

static bool is_ids(struct json_object *value)
{
    for (size_t i = 0; i < json_length(value); i++)
        if (!json_object_is_type(json_object_array_get_idx(value, i), json_type_int))
            return false;
    return json_length(value) > 0;
}

/* Normalises `prompt` to an array of strings and token id arrays. The caller frees it. */
static struct json_object *read_prompts(struct fields *fields)
{
    struct json_object *prompts = json_object_get(json_get(fields->body, "prompt"));
    if (is_ids(prompts) || json_length(prompts) == 0) {
        struct json_object *only = prompts;
        json_object_array_add(prompts = json_object_new_array(), only);
    }
    for (size_t i = 0; i < json_length(prompts); i++) {
        struct json_object *it = json_object_array_get_idx(prompts, i);
        if (!json_object_is_type(it, json_type_string) && !is_ids(it))
            fields_fail(fields, FAULT_INVALID, "prompt",
                        "prompt must be a string, an array of token ids, or an array of either");
    }
    return prompts;
}

static void echo(struct text_completion *self, int prompt, const char *text, size_t size)
{
    for (int i = 0; i < self->completion.n; i++)
        buf_add(&self->choices[prompt * self->completion.n + i].text, text, size);
}

/* A prompt of token ids needs a `detokenize` subrequest to get its text. */
static void add_echoes(struct text_completion *self, struct json_object *prompts)
{
    for (int i = 0; i < (int)json_length(prompts); i++) {
        struct json_object *it = json_object_array_get_idx(prompts, i);
        if (json_object_is_type(it, json_type_string)) {
            echo(self, i, json_object_get_string(it), json_object_get_string_len(it));
            continue;
        }
        struct subrequest *subrequest =
            call_add_subrequest(&self->completion.call, "detokenize", i);
        subrequest->is_preliminary = true;
        json_add_to_request(subrequest->job.request, "tokens", it);
    }
}

static void add_choice(struct text_completion *self, struct fields *fields, int index,
                       struct json_object *prompt, struct json_object *suffix)
{
    kvc_request *request = completion_add_choice(&self->completion, fields, index,
                                                 sampling_max_tokens(fields, DEFAULT_MAX_TOKENS));
    bool is_text = json_object_is_type(prompt, json_type_string);
    json_add_to_request(request, is_text ? "prompt" : "tokens", prompt);
    if (suffix)
        json_add_to_request(request, "suffix", suffix);
    if (is_text)
        self->choices[index].offset =
            count_characters(json_object_get_string(prompt), json_object_get_string_len(prompt));
}

static void read_request(struct call *call, struct fields *fields)
{
    struct text_completion *self = (struct text_completion *)call;
    struct completion *completion = &self->completion;
    completion_read(completion, fields, "cmpl");
    completion->object = "text_completion";
    completion->top_logprobs = (int)fields_int(fields, "logprobs", 0, OPENAI_TOP_LOGPROBS_MAX, -1);
    CLEANUP(json_object_putp) struct json_object *prompts = read_prompts(fields);
    struct json_object *suffix = fields_get(fields, "suffix", json_type_string);
    if (json_object_get_string_len(suffix) == 0)
        suffix = NULL;
    bool echoes = fields_bool(fields, "echo", false);
    size_t n_choices = json_length(prompts) * completion->n;

    if (n_choices > CALL_CHOICES_MAX)
        fields_fail(fields, FAULT_INVALID, "prompt", "%zu choices are over the limit of %d",
                    n_choices, CALL_CHOICES_MAX);
    if (fields_int(fields, "best_of", 1, INT32_MAX, 1) > completion->n)
        fields_fail(fields, FAULT_UNSUPPORTED, "best_of",
                    "best_of is not supported; ask for n choices with logprobs, and pick one");
    if (echoes && completion->top_logprobs >= 0)
        fields_fail(fields, FAULT_UNSUPPORTED, "echo",
                    "echo with logprobs is not supported; `kvctl perplexity` scores a text");
    /* Each choice's request holds one prompt, and a copy of every other field. */
    size_t rest =
        json_estimate_size(fields->body) - json_estimate_size(json_get(fields->body, "prompt"));
    size_t n = completion->n;
    if (!call_reserve(call, fields, n * call->body_size + (MAX(n_choices, n) - n) * rest))
        return;
    self->choices = xcalloc(self->n_choices = (int)n_choices, sizeof *self->choices);
    if (echoes)
        add_echoes(self, prompts);
    for (int i = 0; i < self->n_choices && !fields->has_failed; i++)
        add_choice(self, fields, i, json_object_array_get_idx(prompts, i / completion->n), suffix);
}

/* A token's text, or OpenAI's "bytes:\xNN" form for a partial character. The caller frees. */
static char *token_name(const kvc_value *piece)
{
    const char *bytes = kvc_value_bytes(piece) ?: "";
    size_t size = kvc_value_size(piece);
    if (utf8_valid_prefix(bytes, size) == size && !memchr(bytes, 0, size))
        return xmemdup(bytes, size);
    struct buf text = {0};
    buf_add_string(&text, "bytes:");
    for (size_t i = 0; i < size; i++)
        buf_printf(&text, "\\x%02x", (uint8_t)bytes[i]);
    return text.data;
}

/*
 * Writes the top logprobs and the sampled token's. Control tokens all have the name "", so only the
 * likeliest of them is kept.
 */
static void write_top(struct json_writer *out, const kvc_value *top, const char *chosen,
                      double logprob)
{
    CLEANUP(json_object_putp) struct json_object *map = json_object_new_object();
    for (size_t i = 0; i < kvc_value_size(top); i++) {
        const kvc_value *it = kvc_value_at(top, i);
        CLEANUP(freep) char *name = token_name(kvc_value_get(it, "piece"));
        if (!json_get(map, name))
            json_object_object_add(
                map, name,
                json_object_new_double(completion_logprob(kvc_value_get(it, "logprob"))));
    }
    json_object_object_add(map, chosen, json_object_new_double(logprob));
    json_begin_object(out, NULL);
    json_object_object_foreach (map, name, value)
        json_write_float(out, name, json_object_get_double(value));
    json_end_object(out);
}

static void collect_logprobs(struct choice *choice, const kvc_value *token)
{
    const kvc_value *pieces = kvc_value_get(token, "pieces");
    for (size_t i = 0; i < kvc_value_size(pieces); i++) {
        const kvc_value *piece = kvc_value_at(pieces, i);
        if (!kvc_value_bytes(piece) || kvc_value_size(piece) == 0)
            continue;
        CLEANUP(freep) char *name = token_name(piece);
        double logprob = completion_logprob(kvc_value_at(kvc_value_get(token, "logprobs"), i));
        json_write_string(&choice->columns[TOKENS], NULL, name);
        json_write_float(&choice->columns[TOKEN_LOGPROBS], NULL, logprob);
        write_top(&choice->columns[TOP_LOGPROBS],
                  kvc_value_at(kvc_value_get(token, "top_logprobs"), i), name, logprob);
        json_write_int(&choice->columns[TEXT_OFFSET], NULL, choice->offset);
        choice->offset += count_characters(kvc_value_bytes(piece), kvc_value_size(piece));
    }
}

static void clear_choice(struct choice *choice)
{
    buf_free(&choice->text);
    for (int i = 0; i < N_COLUMNS; i++)
        json_writer_free(&choice->columns[i]);
}

static void write_choice(struct completion *completion, const struct subrequest *subrequest)
{
    static const char *const names[N_COLUMNS] = {"tokens", "token_logprobs", "top_logprobs",
                                                 "text_offset"};
    struct choice *choice = &((struct text_completion *)completion)->choices[subrequest->index];
    struct json_writer *out = &completion->call.out;
    completion_begin_choice(completion, subrequest->index);
    json_write_text(out, "text", buf_string(&choice->text), choice->text.size);
    if (completion->top_logprobs >= 0) {
        json_begin_object(out, "logprobs");
        for (int i = 0; i < N_COLUMNS; i++)
            json_write_items(out, names[i], &choice->columns[i]);
        json_end_object(out);
    } else {
        json_write_null(out, "logprobs");
    }
    completion_end_choice(completion, subrequest);
    clear_choice(choice);
}

static void on_token(struct call *call, struct subrequest *subrequest, const kvc_value *token)
{
    struct text_completion *self = (struct text_completion *)call;
    struct choice *choice = &self->choices[subrequest->index];
    buf_add(&choice->text, string_of(token, "text"), kvc_value_size(kvc_value_get(token, "text")));
    collect_logprobs(choice, token);
    if (call->streams && choice->text.size)
        write_choice(&self->completion, subrequest);
}

static void on_done(struct call *call, struct subrequest *subrequest)
{
    struct text_completion *self = (struct text_completion *)call;
    const kvc_value *text = subrequest_output(subrequest, "text");
    if (subrequest->is_preliminary)
        echo(self, subrequest->index, kvc_value_string(text) ?: "", kvc_value_size(text));
    else if (call->streams)
        write_choice(&self->completion, subrequest);
}

static void finish(struct call *call)
{
    completion_finish((struct completion *)call, write_choice);
}

static void destroy(struct call *call)
{
    struct text_completion *self = (struct text_completion *)call;
    for (int i = 0; i < self->n_choices; i++)
        clear_choice(&self->choices[i]);
    free(self->choices);
}

void openai_completions(struct gateway *gateway, struct exchange *exchange)
{
    static const struct call_class class = {
        sizeof(struct text_completion),
        openai_write_failure,
        read_request,
        on_token,
        on_done,
        finish,
        destroy,
    };
    call_start(gateway, exchange, &class);
}
