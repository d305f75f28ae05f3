#include "libkv/session/prompt.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

/* Cuts are a byte apart for each token of the context, which is about a quarter of the context. */
enum { STEP_BYTES_PER_CONTEXT_TOKEN = 1 };

/* For a transcript with more JSON values than this, the tokens dropped are only estimated. */
enum { COUNTED_VALUES_MAX = 1 << 16 };

struct source {
    const struct chat_model *model;
    const struct transcript *transcript;
    size_t n_instructions; /* leading messages that are never dropped */
};

static struct source source_of(const struct chat_model *model, const struct transcript *transcript)
{
    struct source source = {model, transcript, 0};
    while (source.n_instructions < transcript->n_messages &&
           role_is_instruction(transcript_entry(transcript, source.n_instructions)->role))
        source.n_instructions++;
    return source;
}

/*
 * A prompt keeps the leading instructions, and the messages from `first` on. Returns the first of
 * those at or after `index`.
 */
static size_t next_kept(const struct source *source, size_t first, size_t index)
{
    return index < source->n_instructions ? index : MAX(index, first);
}

static size_t count_values(const struct source *source, size_t first)
{
    size_t n_values = 0;
    for (size_t i = 0; (i = next_kept(source, first, i)) < source->transcript->n_messages; i++)
        n_values += transcript_entry(source->transcript, i)->n_values;
    return n_values;
}

/* A reply's stored ids, or none if they belong to another tokenizer. */
static struct tokens reply_ids(const struct source *source, size_t index)
{
    struct generated generated = transcript_generated(source->transcript, index);
    struct tokens ids = chat_model_strip_end(source->model, generated.ids);
    bool is_usable = transcript_entry(source->transcript, index)->role == ROLE_ASSISTANT &&
                     strcmp(generated.tokenizer, source->model->tokenizer_fingerprint.text) == 0 &&
                     chat_model_has_tokens(source->model, &ids);
    return is_usable ? ids : (struct tokens){0};
}

static int parse_from(const struct source *source, size_t first, struct excerpt *out,
                      struct error *error)
{
    const struct transcript *transcript = source->transcript;
    if (count_values(source, first) > TREE_VALUES_MAX)
        return error_set(error, E2BIG,
                         "the session's messages hold over %d values; rewind it, or use --truncate",
                         TREE_VALUES_MAX);
    for (size_t i = 0; (i = next_kept(source, first, i)) < transcript->n_messages; i++) {
        int r = excerpt_add(out, transcript, i, error);
        if (r < 0)
            return r;
        out->messages.items[out->messages.n - 1].ids = reply_ids(source, i);
    }
    return 0;
}

static int encode_from(const struct source *source, size_t first, struct input input,
                       struct encoded *out, struct error *error)
{
    CLEANUP(excerpt_free) struct excerpt excerpt = {0};
    tokens_free(&out->tokens);
    int r = parse_from(source, first, &excerpt, error);
    input.chat.messages = &excerpt.messages;
    return r < 0 ? r : input_encode(source->model, &input, out, error);
}

/* The values of `first` to choose from: 0, some user messages, and the last user message. */
struct cuts {
    size_t *places;
    size_t n, capacity;
};

static void add_cut(struct cuts *cuts, size_t place)
{
    GROW(cuts->places, cuts->capacity, cuts->n + 1);
    cuts->places[cuts->n++] = place;
}

static void cuts_free(struct cuts *cuts)
{
    free(cuts->places);
}

static struct cuts find_cuts(const struct source *source, size_t step_bytes)
{
    struct cuts cuts = {0};
    size_t n_bytes = 0, last = 0;
    add_cut(&cuts, 0);
    for (size_t i = source->n_instructions; i < source->transcript->n_messages; i++) {
        const struct transcript_entry *entry = transcript_entry(source->transcript, i);
        if (entry->role == ROLE_USER) {
            last = i;
            if (n_bytes >= step_bytes) {
                add_cut(&cuts, i);
                n_bytes = 0;
            }
        }
        n_bytes += entry->size;
    }
    add_cut(&cuts, last);
    return cuts;
}

/*
 * Counts the prompt's tokens from `first` on: SIZE_MAX if there are too many to render, and 0 if
 * the template refuses the messages. Fails only for lack of memory, which must not decide the cut.
 */
static int count_tokens(const struct source *source, size_t first, const struct input *input,
                        size_t *n_tokens, struct error *error)
{
    struct input uncut = {.chat = input->chat, .context = INT32_MAX};
    struct encoded trial = {0};
    int r = encode_from(source, first, uncut, &trial, error);
    *n_tokens = r == -E2BIG ? SIZE_MAX : trial.tokens.n;
    tokens_free(&trial.tokens);
    return r == -EBUSY || r == -ENOMEM ? r : 0;
}

struct cut {
    size_t first;   /* the first message to keep, after the instructions */
    size_t n_whole; /* tokens without the cut */
};

/*
 * The first cut that leaves room for the reply, or else the last. It is found by exponential search
 * from the end, so that the cost depends on the context and not on the transcript's length.
 */
static int choose_cut(const struct source *source, const struct input *input, struct cut *out,
                      struct error *error)
{
    size_t wanted = input_truncated_size(input), n_whole = SIZE_MAX, n_tokens;
    bool is_counted = count_values(source, 0) <= COUNTED_VALUES_MAX;
    int r = is_counted ? count_tokens(source, 0, input, &n_whole, error) : 0;
    size_t n_estimated = MAX(source->transcript->n_bytes / 4, (size_t)input->context);
    *out = (struct cut){0, n_whole == SIZE_MAX ? n_estimated : n_whole};
    if (r < 0 || n_whole <= wanted)
        return r;

    CLEANUP(cuts_free)
    struct cuts cuts = find_cuts(source, STEP_BYTES_PER_CONTEXT_TOKEN * input->context);
    size_t low = is_counted, high = cuts.n - 1;
    for (size_t stride = 1; low < high;) {
        size_t probe = high - MIN(stride, DIV_UP(high - low, 2));
        if ((r = count_tokens(source, cuts.places[probe], input, &n_tokens, error)) < 0)
            return r;
        if (n_tokens == 0 || n_tokens > wanted) {
            low = probe + 1;
            continue;
        }
        high = probe;
        stride *= 2;
        if (probe == 0)
            out->n_whole = n_tokens;
    }
    out->first = cuts.places[low];
    return 0;
}

int prompt_for_reply(const struct chat_model *model, const struct transcript *transcript,
                     struct input input, struct encoded *out, struct error *error)
{
    struct source source = source_of(model, transcript);
    struct cut cut = {0};
    *out = (struct encoded){0};
    int r = input.truncate ? choose_cut(&source, &input, &cut, error) : 0;
    if (r >= 0)
        r = encode_from(&source, cut.first, input, out, error);
    out->n_truncated = cut.n_whole - MIN(cut.n_whole, out->tokens.n);
    return r;
}

/* Appends `text` to the last message if that is a user's string, and otherwise as a new message. */
static void add_user_text(struct messages *messages, const char *text)
{
    struct message *last = messages->n ? &messages->items[messages->n - 1] : NULL;
    CLEANUP(buf_free) struct buf content = {0};
    bool extends_last = last && last->role == ROLE_USER && last->content_kind == CONTENT_STRING;
    if (extends_last)
        buf_add(&content, last->content.bytes, last->content.size);
    buf_add_string(&content, text);
    if (extends_last)
        message_set_content(last, &content);
    else
        messages_add(messages, message_new(ROLE_USER, &content));
}

/* Renders two different continuations, and keeps their common prefix. */
int prompt_for_prefix(const struct chat_model *model, const struct transcript *transcript,
                      struct input input, struct tokens *out, struct error *error)
{
    static const char *const endings[] = {"A", "1"};
    struct source source = source_of(model, transcript);
    struct encoded probes[2] = {0};
    struct cut cut = {0};
    int r = input.truncate ? choose_cut(&source, &input, &cut, error) : 0;
    if (cut.n_whole < (size_t)input.context) /* It fits, so the next turn may not be cut. */
        cut.first = 0;
    input.truncate = false;
    for (int i = 0; i < 2 && r >= 0; i++) {
        CLEANUP(excerpt_free) struct excerpt excerpt = {0};
        if ((r = parse_from(&source, cut.first, &excerpt, error)) < 0)
            break;
        add_user_text(&excerpt.messages, endings[i]);
        input.chat.messages = &excerpt.messages;
        r = input_encode(model, &input, &probes[i], error);
    }
    const struct tokens *a = &probes[0].tokens, *b = &probes[1].tokens;
    for (size_t i = 0; i < MIN(a->n, b->n) && a->ids[i] == b->ids[i]; i++)
        tokens_add(out, a->ids[i]);
    tokens_free(&probes[0].tokens);
    tokens_free(&probes[1].tokens);
    return r >= 0 && out->n == 0 ? error_set(error, EINVAL, "the prompt is empty") : r;
}
