/*
 * Loads the normalizer, pre_tokenizer, decoder and post_processor of tokenizer.json. Each of these
 * stages is a typed step or a Sequence of steps, and has a table of readers by type.
 */
#include <errno.h>

#include "libkv/tokenizer/load.h"

/* Bounds recursion and time: each step calls the next, and may pass over the whole text. */
enum { STEPS_MAX = 64 };

struct reader {
    const char *type;
    int (*read)(struct load *load, const struct json_object *step, int variant); /* or NULL */
    int variant;
};

struct stage {
    const char *key, *list_key;
    const struct reader *readers; /* ends with a row whose type is NULL */
};

/* In the order of enum split_behavior and enum prepend_scheme. */
static const char *const behaviors[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
static const char *const prepend_schemes[] = {"always", "first", "never", NULL};

static int read_pattern(const struct json_object *step, struct pattern **out, struct error *error)
{
    const struct json_object *pattern = json_get(step, "pattern");
    bool is_regex = json_get(pattern, "Regex");
    CLEANUP(buf_free) struct buf source = {0};
    int r = field_string(pattern, is_regex ? "Regex" : "String", &source, error);
    if (r < 0)
        return error_wrap(error, r, "`pattern`");
    return pattern_new(source.data, source.size, is_regex, out, error);
}

/* Returns the prepend scheme. Older files have add_prefix_space instead of prepend_scheme. */
static int read_metaspace(const struct json_object *step, int32_t *space, struct error *error)
{
    bool prepends = true;
    int r = FIELD_FLAGS(step, error, {"add_prefix_space", &prepends});
    if (r < 0 || (r = field_character(step, "replacement", space, error)) < 0)
        return r;
    r = field_choice(step, "prepend_scheme", prepend_schemes,
                     prepends ? PREPEND_ALWAYS : PREPEND_NEVER, error);
    if (r >= 0 && !prepends && r != PREPEND_NEVER)
        return error_set(error, EINVAL, "`add_prefix_space` contradicts `prepend_scheme`");
    return r;
}

static int normalize_form(struct load *load, const struct json_object *step, int form)
{
    normalizer_add(&load->tokenizer->normalizer, NORMALIZER_FORM)->form = form;
    return 0;
}

static int normalize_as(struct load *load, const struct json_object *step, int kind)
{
    struct normalizer_step *added = normalizer_add(&load->tokenizer->normalizer, kind);
    if (kind == NORMALIZER_PREPEND)
        return field_string(step, "prepend", &added->content, load->error);
    if (kind == NORMALIZER_STRIP)
        return FIELD_FLAGS(step, load->error, {"strip_left", &added->left},
                           {"strip_right", &added->right});
    if (kind != NORMALIZER_REPLACE)
        return 0;
    int r = read_pattern(step, &added->pattern, load->error);
    return r < 0 ? r : field_string(step, "content", &added->content, load->error);
}

static const struct reader normalizers[] = {
    {"NFD", normalize_form, 0},
    {"NFC", normalize_form, UNICODE_COMPOSED},
    {"NFKD", normalize_form, UNICODE_COMPATIBLE},
    {"NFKC", normalize_form, UNICODE_COMPATIBLE | UNICODE_COMPOSED},
    {"Lowercase", normalize_as, NORMALIZER_LOWERCASE},
    {"Prepend", normalize_as, NORMALIZER_PREPEND},
    {"Replace", normalize_as, NORMALIZER_REPLACE},
    {"Strip", normalize_as, NORMALIZER_STRIP},
    {0},
};

static int split_pattern(struct load *load, const struct json_object *step, int unused)
{
    int behavior = field_choice(step, "behavior", behaviors, -1, load->error);
    if (behavior < 0)
        return behavior;
    bool invert = false;
    struct pattern *pattern;
    int r = FIELD_FLAGS(step, load->error, {"invert", &invert});
    if (r < 0 || (r = read_pattern(step, &pattern, load->error)) < 0)
        return r;
    pretokenizer_add_split(&load->tokenizer->pretokenizer, pattern, behavior, invert);
    return 0;
}

static int split_byte_level(struct load *load, const struct json_object *step, int unused)
{
    bool prepends = true, split = true;
    int r = FIELD_FLAGS(step, load->error, {"add_prefix_space", &prepends}, {"use_regex", &split});
    if (r < 0)
        return r;
    return pretokenizer_add_byte_level(&load->tokenizer->pretokenizer,
                                       prepends ? PREPEND_ALWAYS : PREPEND_NEVER, split,
                                       load->error);
}

static int split_metaspace(struct load *load, const struct json_object *step, int unused)
{
    int32_t space;
    bool split = true;
    int r = FIELD_FLAGS(step, load->error, {"split", &split});
    if (r < 0 || (r = read_metaspace(step, &space, load->error)) < 0)
        return r;
    return pretokenizer_add_metaspace(&load->tokenizer->pretokenizer, space, r, split, load->error);
}

static int split_digits(struct load *load, const struct json_object *step, int unused)
{
    bool each = false;
    int r = FIELD_FLAGS(step, load->error, {"individual_digits", &each});
    if (r < 0)
        return r;
    return pretokenizer_add_regex(&load->tokenizer->pretokenizer, each ? "\\p{N}" : "\\p{N}+",
                                  SPLIT_ISOLATED, false, load->error);
}

static int split_punctuation(struct load *load, const struct json_object *step, int unused)
{
    int behavior = field_choice(step, "behavior", behaviors, SPLIT_ISOLATED, load->error);
    if (behavior < 0)
        return behavior;
    return pretokenizer_add_regex(&load->tokenizer->pretokenizer, "[\\p{P}$+<=>^`|~]", behavior,
                                  false, load->error);
}

/*
 * Whitespace and WhitespaceSplit keep the matches and drop the rest. `tokenizers` runs them on
 * Rust's regex crate, whose \w includes the zero-width joiner and non-joiner.
 */
static int split_whitespace(struct load *load, const struct json_object *step, int by_words)
{
    const char *regex = by_words ? "[\\w\\u200c\\u200d]+|[^\\w\\u200c\\u200d\\s]+" : "\\S+";
    return pretokenizer_add_regex(&load->tokenizer->pretokenizer, regex, SPLIT_REMOVED, true,
                                  load->error);
}

static const struct reader pre_tokenizers[] = {
    {"ByteLevel", split_byte_level, 0},
    {"Digits", split_digits, 0},
    {"Metaspace", split_metaspace, 0},
    {"Punctuation", split_punctuation, 0},
    {"Split", split_pattern, 0},
    {"Whitespace", split_whitespace, true},
    {"WhitespaceSplit", split_whitespace, false},
    {0},
};

static int decode_as(struct load *load, const struct json_object *step, int kind)
{
    return decoder_add(&load->tokenizer->decoder, kind, NULL, NULL, load->error);
}

static int decode_replace(struct load *load, const struct json_object *step, int unused)
{
    CLEANUP(buf_free) struct buf from = {0};
    CLEANUP(buf_free) struct buf to = {0};
    const struct json_object *pattern = json_get(step, "pattern");
    if (json_get(pattern, "Regex"))
        return error_set(load->error, ENOTSUP, "a Regex is not supported here");
    int r = field_string(pattern, "String", &from, load->error);
    if (r < 0 || (r = field_string(step, "content", &to, load->error)) < 0)
        return r;
    if (from.size == 0 || strlen(from.data) < from.size || strlen(to.data) < to.size)
        return error_set(load->error, ENOTSUP, "an empty pattern, or a NUL, is not supported");
    return decoder_add(&load->tokenizer->decoder, DECODER_REPLACE, from.data, to.data, load->error);
}

static int decode_metaspace(struct load *load, const struct json_object *step, int unused)
{
    int32_t space;
    int r = read_metaspace(step, &space, load->error);
    if (r < 0)
        return r;
    return decoder_add(&load->tokenizer->decoder,
                       r == PREPEND_NEVER ? DECODER_REPLACE : DECODER_METASPACE,
                       json_get_string(step, "replacement"), " ", load->error);
}

static int decode_strip(struct load *load, const struct json_object *step, int unused)
{
    int32_t code;
    struct json_object *start, *stop;
    int r = field_character(step, "content", &code, load->error);
    if (r < 0 || (r = field_get(step, "start", json_type_int, &start, load->error)) < 0 ||
        (r = field_get(step, "stop", json_type_int, &stop, load->error)) < 0)
        return r;
    int64_t n = json_object_get_int64(start);
    if (n < 0 || n > 1 || json_object_get_int64(stop) != 0)
        return error_set(load->error, ENOTSUP, "only one character at the start can be stripped");
    return n == 0 ? 0
                  : decoder_add(&load->tokenizer->decoder, DECODER_STRIP,
                                json_get_string(step, "content"), NULL, load->error);
}

static const struct reader decoders[] = {
    {"ByteFallback", decode_as, DECODER_BYTE_FALLBACK},
    {"ByteLevel", decode_as, DECODER_BYTE_LEVEL},
    {"Fuse", decode_as, DECODER_FUSE},
    {"Metaspace", decode_metaspace, 0},
    {"Replace", decode_replace, 0},
    {"Strip", decode_strip, 0},
    {0},
};

/*
 * Reads BOS from TemplateProcessing. Tokens after the text, such as EOS, are ignored, because the
 * model is to continue the prompt.
 */
static int process_template(struct load *load, const struct json_object *step, int unused)
{
    struct json_object *single;
    int r = field_get(step, "single", json_type_array, &single, load->error);
    if (r < 0)
        return r;
    load->has_template = true;
    for (size_t i = 0; i < json_length(single); i++) {
        const struct json_object *item = json_object_array_get_idx(single, i);
        if (json_get(item, "Sequence"))
            return 0;
        const char *name = json_get_string(json_get(item, "SpecialToken"), "id");
        const struct json_object *ids =
            name ? json_get(json_get(json_get(step, "special_tokens"), name), "ids") : NULL;
        if (json_length(ids) > 1 || load->tokenizer->bos >= 0)
            return error_set(load->error, ENOTSUP, "only one token may come before the text");
        struct json_object *id = json_length(ids) ? json_object_array_get_idx(ids, 0) : NULL;
        if (!json_object_is_type(id, json_type_int) || json_object_get_int(id) < 0)
            return error_set(load->error, EINVAL, "item %zu of `single` has no id", i);
        load->tokenizer->bos = json_object_get_int(id);
    }
    return error_set(load->error, EINVAL, "`single` has no place for the text");
}

static const struct reader post_processors[] = {
    {"ByteLevel", NULL, 0}, /* This step only changes offsets, not ids. */
    {"TemplateProcessing", process_template, 0},
    {0},
};

static int read_step(struct load *load, const struct stage *stage, const struct json_object *step,
                     size_t *n_steps)
{
    struct json_object *value;
    int r = field_get(step, "type", json_type_string, &value, load->error);
    if (r < 0)
        return r;
    if (++*n_steps > STEPS_MAX)
        return error_set(load->error, ENOTSUP, "over %d steps are not supported", STEPS_MAX);

    const char *type = json_object_get_string(value);
    if (strcmp(type, "Sequence") == 0) {
        r = field_get(step, stage->list_key, json_type_array, &value, load->error);
        for (size_t i = 0; r == 0 && i < json_length(value); i++)
            r = read_step(load, stage, json_object_array_get_idx(value, i), n_steps);
        return r;
    }
    for (const struct reader *reader = stage->readers; reader->type; reader++) {
        if (strcmp(type, reader->type) == 0) {
            r = reader->read ? reader->read(load, step, reader->variant) : 0;
            return r < 0 ? error_wrap(load->error, r, "%s", type) : 0;
        }
    }
    return error_set(load->error, ENOTSUP, "the type `%.64s` is not supported", type);
}

int load_steps(struct load *load)
{
    static const struct stage stages[] = {
        {"normalizer", "normalizers", normalizers},
        {"pre_tokenizer", "pretokenizers", pre_tokenizers},
        {"decoder", "decoders", decoders},
        {"post_processor", "processors", post_processors},
    };
    for (size_t i = 0; i < ARRAY_SIZE(stages); i++) {
        const struct json_object *step = json_get(load->root, stages[i].key);
        int r = step ? read_step(load, &stages[i], step, &(size_t){0}) : 0;
        if (r < 0)
            return error_wrap(load->error, r, "%s", stages[i].key);
    }
    load->tokenizer->separates_tokens = !json_get(load->root, "decoder");
    return 0;
}
