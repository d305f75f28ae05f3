/*
 * Loads added tokens from tokenizer.json, tokenizer_config.json and special_tokens_map.json, in the
 * order that transformers does.
 *
 * As in `tokenizers`, the ids written in these files only put the tokens in order. A token whose
 * piece is in the vocabulary keeps that id, and any other token gets the next free id.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/load.h"

static const char *const token_keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
static const char *const list_keys[] = {"additional_special_tokens", "extra_special_tokens"};

/* Returns the string of a token, given as a string or as an object with options; or else NULL. */
static struct json_object *content_of(struct json_object *token)
{
    struct json_object *content =
        json_object_is_type(token, json_type_object) ? json_get(token, "content") : token;
    return json_object_is_type(content, json_type_string) ? content : NULL;
}

static int32_t id_of(const struct load *load, struct json_object *token)
{
    struct json_object *content = content_of(token);
    return content ? vocab_find(&load->tokenizer->vocab, json_object_get_string(content),
                                json_object_get_string_len(content), TOKEN_ADDED)
                   : -1;
}

/*
 * `is_named` marks a token from a key such as eos_token or additional_special_tokens. Such a token
 * is special if it is new, and keeps its options if it is already declared.
 */
static int declare(struct load *load, struct json_object *token, bool is_named)
{
    struct json_object *content = content_of(token);
    if (!content)
        return error_set(load->error, EINVAL,
                         "a token must be a string, or an object with a string as `content`");
    const char *piece = json_object_get_string(content);
    size_t size = json_object_get_string_len(content);
    if (utf8_valid_prefix(piece, size) < size)
        return error_set(load->error, EINVAL, "a token is not valid Unicode");
    if (size == 0 || (is_named && id_of(load, token) >= 0))
        return 0;

    bool special = is_named || json_get_bool(token, "special", false);
    struct added_options options = {.normalized = !special};
    int r = FIELD_FLAGS(token, load->error, {"special", &options.special},
                        {"normalized", &options.normalized}, {"lstrip", &options.lstrip},
                        {"rstrip", &options.rstrip}, {"single_word", &options.single_word});
    options.special = special;
    if (r == 0)
        r = tokenizer_declare(load->tokenizer, piece, size, options, load->error);
    return MIN(r, 0);
}

/* Declares the items of an array, or the values of an object. */
static int declare_all(struct load *load, struct json_object *tokens, bool is_named)
{
    int r = 0;
    if (json_object_is_type(tokens, json_type_object)) {
        struct json_object_iterator at = json_object_iter_begin(tokens);
        struct json_object_iterator end = json_object_iter_end(tokens);
        for (; r == 0 && !json_object_iter_equal(&at, &end); json_object_iter_next(&at))
            r = declare(load, json_object_iter_peek_value(&at), is_named);
    } else if (tokens && !json_object_is_type(tokens, json_type_array)) {
        return error_set(load->error, EINVAL, "it must be a list of tokens");
    }
    for (size_t i = 0; r == 0 && i < json_length(tokens); i++)
        r = declare(load, json_object_array_get_idx(tokens, i), is_named);
    return r;
}

int load_added(struct load *load)
{
    int r = declare_all(load, json_get(load->root, "added_tokens"), false);
    return r < 0 ? error_wrap(load->error, r, "added_tokens") : 0;
}

struct numbered {
    int64_t id;
    struct json_object *token;
};

static int compare_numbered(const void *left, const void *right)
{
    const struct numbered *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Declares the tokens of added_tokens_decoder, an object keyed by id, in order of id. */
static int declare_numbered(struct load *load, struct json_object *tokens)
{
    size_t n = json_object_object_length(tokens);
    CLEANUP(freep) struct numbered *sorted = xcalloc(n, sizeof *sorted);
    struct json_object_iterator at = json_object_iter_begin(tokens);
    int r = 0;
    for (size_t i = 0; r == 0 && i < n; i++, json_object_iter_next(&at)) {
        sorted[i].token = json_object_iter_peek_value(&at);
        r = units_parse_integer(json_object_iter_peek_name(&at), 0, INT32_MAX, &sorted[i].id,
                                load->error);
    }
    qsort(sorted, n, sizeof *sorted, compare_numbered);
    for (size_t i = 0; r == 0 && i < n; i++)
        r = declare(load, sorted[i].token, false);
    return r < 0 ? error_wrap(load->error, r, "added_tokens_decoder") : 0;
}

static struct json_object *setting(struct json_object *config, struct json_object *map,
                                   const char *key)
{
    return json_get(map, key) ? json_get(map, key) : json_get(config, key);
}

static int declare_named(struct load *load, struct json_object *config, struct json_object *map)
{
    for (size_t i = 0; i < ARRAY_SIZE(token_keys); i++) {
        struct json_object *token = setting(config, map, token_keys[i]);
        int r = token ? declare(load, token, true) : 0;
        if (r < 0)
            return error_wrap(load->error, r, "%s", token_keys[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(list_keys); i++) {
        int r = declare_all(load, setting(config, map, list_keys[i]), true);
        if (r < 0)
            return error_wrap(load->error, r, "%s", list_keys[i]);
    }
    return 0;
}

int load_config(struct load *load, struct json_object *config, struct json_object *map)
{
    struct tokenizer *tokenizer = load->tokenizer;
    struct json_object *numbered;
    bool adds_bos = false;
    int r = FIELD_FLAGS(config, load->error, {"add_bos_token", &adds_bos});
    if (r == 0)
        r = field_find(config, "added_tokens_decoder", json_type_object, &numbered, load->error);
    if (r == 0 && numbered)
        r = declare_numbered(load, numbered);
    if (r < 0 || (r = declare_named(load, config, map)) < 0)
        return r;

    tokenizer->eos = id_of(load, setting(config, map, "eos_token"));
    /* Without TemplateProcessing, as in DeepSeek's files, add_bos_token decides on BOS. */
    if (!load->has_template && adds_bos)
        tokenizer->bos = id_of(load, setting(config, map, "bos_token"));
    return 0;
}
