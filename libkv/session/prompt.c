#include "session/prompt.h"

#include <errno.h>

#include "base/alloc.h"
#include "model/messages.h"
#include "model/splice.h"

/* The distance between the places at which a transcript may be cut: about a quarter of the context.
 */
enum { STEP_BYTES_PER_CONTEXT_TOKEN = 1 };

struct source {
    const struct model *model;
    const struct transcript *transcript;
    struct tokens *replies; /* [message]: its ids, borrowed, if they are of use */
    size_t n_instructions;  /* leading messages that are never dropped */
};

static struct source source_of(const struct model *model, const struct transcript *transcript)
{
    size_t n = json_length(transcript->messages);
    struct source source = {model, transcript, xcalloc(n + 1, sizeof *source.replies), 0};
    while (messages_instruct(transcript->messages, source.n_instructions))
        source.n_instructions++;
    for (size_t i = 0; i < n; i++) {
        struct tokens ids = model_without_end(model, transcript->generated[i].ids);
        if (model_has_tokens(model, &ids) &&
            messages_have_role(transcript->messages, i, "assistant") &&
            strcmp(transcript->generated[i].tokenizer.text, model->tokenizer_fingerprint.text) == 0)
            source.replies[i] = ids;
    }
    return source;
}

static void source_free(struct source *source)
{
    free(source->replies);
}

/* The instructions and the messages from `first` on. A copy, since encoding may change them. */
static struct json_object *copy_messages(const struct source *source, size_t first)
{
    struct json_object *all = source->transcript->messages, *copies = json_object_new_array();
    for (size_t i = 0; i < json_length(all); i++) {
        struct json_object *copy = NULL;
        if (i >= source->n_instructions && i < first)
            continue;
        json_object_deep_copy(json_object_array_get_idx(all, i), &copy, NULL);
        if (copy && source->replies[i].n)
            splice_mark(copy, &source->replies[i]);
        json_object_array_add(copies, copy);
    }
    return copies;
}

static int encode_from(const struct source *source, size_t first, struct input input,
                       struct encoded *out, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *messages = copy_messages(source, first);
    input.chat.messages = messages;
    tokens_free(&out->tokens);
    return input_encode(source->model, &input, out, error);
}

/* Fills `cuts` with turns' first messages, ending with the last turn's, and counts them. */
static size_t find_cuts(const struct source *source, size_t step_bytes, size_t *cuts)
{
    struct json_object *all = source->transcript->messages;
    size_t n = 0, n_bytes = 0, last = 0;
    for (size_t i = source->n_instructions, size; i < json_length(all); i++, n_bytes += size) {
        if (messages_have_role(all, i, "user")) {
            last = i;
            if (n_bytes >= step_bytes) {
                cuts[n++] = i;
                n_bytes = 0;
            }
        }
        transcript_text_of(json_object_array_get_idx(all, i), &size);
    }
    cuts[n] = last;
    return n + 1;
}

/* The first message to keep, after the instructions; and how many tokens there are without a cut.
 */
static size_t choose_cut(const struct source *source, struct input input, size_t *n_whole)
{
    struct input uncut = {.chat = input.chat, .context = INT32_MAX};
    size_t wanted = input_truncated_size(&input), low = 0;
    struct encoded trial = {0};
    struct error ignored;
    int r = encode_from(source, 0, uncut, &trial, &ignored);
    *n_whole = r == -E2BIG ? source->transcript->n_bytes / 4 : trial.tokens.n;

    /* The first cut that leaves room, or else the last. */
    CLEANUP(freep)
    size_t *cuts = xcalloc(json_length(source->transcript->messages) + 1, sizeof *cuts);
    size_t high = *n_whole > wanted
                      ? find_cuts(source, STEP_BYTES_PER_CONTEXT_TOKEN * input.context, cuts) - 1
                      : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (encode_from(source, cuts[middle], uncut, &trial, &ignored) >= 0 &&
            trial.tokens.n <= wanted)
            high = middle;
        else
            low = middle + 1;
    }
    tokens_free(&trial.tokens);
    return cuts[low];
}

int prompt_for_reply(const struct model *model, const struct transcript *transcript,
                     struct input input, struct encoded *out, struct error *error)
{
    CLEANUP(source_free) struct source source = source_of(model, transcript);
    size_t n_whole = 0, first = input.truncate ? choose_cut(&source, input, &n_whole) : 0;
    *out = (struct encoded){0};
    int r = encode_from(&source, first, input, out, error);
    out->n_truncated = n_whole - MIN(n_whole, out->tokens.n);
    return r;
}

static void go_on(struct json_object *messages, const char *text)
{
    size_t n = json_length(messages);
    struct json_object *message = n ? json_object_array_get_idx(messages, n - 1) : NULL;
    struct json_object *content = json_get(message, "content");
    CLEANUP(buf_free) struct buf longer = {0};
    if (json_object_is_type(content, json_type_string) &&
        messages_have_role(messages, n - 1, "user")) {
        buf_add(&longer, json_object_get_string(content), json_object_get_string_len(content));
    } else {
        json_object_array_add(messages, message = json_object_new_object());
        json_object_object_add(message, "role", json_object_new_string("user"));
    }
    buf_add_string(&longer, text);
    json_object_object_add(message, "content",
                           json_object_new_string_len(longer.data, (int)longer.size));
}

int prompt_for_prefix(const struct model *model, const struct transcript *transcript,
                      struct input input, struct tokens *out, struct error *error)
{
    static const char *const endings[] = {"A", "1"};
    CLEANUP(source_free) struct source source = source_of(model, transcript);
    struct encoded probes[2] = {0};
    size_t n_whole = 0, first = input.truncate ? choose_cut(&source, input, &n_whole) : 0;
    first = n_whole < (size_t)input.context ? 0 : first; /* Its turns need not be truncating yet. */
    input.truncate = false;
    int r = 0;
    for (int i = 0; i < 2 && r >= 0; i++) {
        CLEANUP(json_object_putp) struct json_object *messages = copy_messages(&source, first);
        go_on(messages, endings[i]);
        input.chat.messages = messages;
        r = input_encode(model, &input, &probes[i], error);
    }
    const struct tokens *a = &probes[0].tokens, *b = &probes[1].tokens;
    for (size_t i = 0; i < MIN(a->n, b->n) && a->ids[i] == b->ids[i]; i++)
        tokens_add(out, a->ids[i]);
    tokens_free(&probes[0].tokens);
    tokens_free(&probes[1].tokens);
    return r >= 0 && out->n == 0 ? error_set(error, EINVAL, "the prompt is empty") : r;
}
