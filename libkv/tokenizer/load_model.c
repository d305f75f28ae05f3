/* The "model" of tokenizer.json. Its two tables are read in place, and json-c gets the rest. */
#include <errno.h>

#include "libkv/tokenizer/load.h"
#include "libkv/tokenizer/skim.h"

struct table {
    struct skim start; /* at NULL if there is none */
    size_t n_items;
};

/* The document taken apart. */
struct outline {
    struct table vocab, merges;
    struct buf rest;    /* with null in place of the tables */
    const char *copied; /* how far into the document `rest` reaches */
};

static bool equals(const struct buf *text, const char *word)
{
    return text->size == strlen(word) && strcmp(text->data, word) == 0;
}

static void lift_table(struct outline *outline, struct skim *skim, struct table *table)
{
    buf_add(&outline->rest, outline->copied, skim->at - outline->copied);
    buf_add_string(&outline->rest, "null");
    table->start = *skim;
    table->n_items = skim_skip(skim);
    outline->copied = skim->at;
}

static void outline_object(struct outline *outline, struct skim *skim, bool is_model)
{
    for (bool more = skim_first(skim); more; more = skim_next(skim)) {
        CLEANUP(buf_free) struct buf key = {0};
        skim_string(skim, &key);
        if (!is_model && equals(&key, "model") && *skim->at == '{')
            outline_object(outline, skim, true);
        else if (is_model && equals(&key, "vocab"))
            lift_table(outline, skim, &outline->vocab);
        else if (is_model && equals(&key, "merges"))
            lift_table(outline, skim, &outline->merges);
        else
            skim_skip(skim);
    }
}

static int read_vocab(struct vocab *vocab, struct table table, struct error *error)
{
    struct skim skim = table.start;
    if (!skim.at || *skim.at != '{' || table.n_items == 0)
        return error_set(error, EINVAL, "`vocab` must be an object of tokens and their ids");
    vocab_reserve(vocab, table.n_items);
    CLEANUP(buf_free) struct buf spelling = {0};
    for (bool more = skim_first(&skim); more; more = skim_next(&skim)) {
        buf_truncate(&spelling, 0);
        skim_string(&skim, &spelling);
        int r =
            vocab_add(vocab, spelling.data, spelling.size, skim_index(&skim), TOKEN_MODEL, error);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Reads "a b" or ["a", "b"] as "ab", and where "a" ends. */
static bool read_pair(struct skim *skim, struct buf *spelling, size_t *cut)
{
    if (*skim->at == '"') {
        skim_string(skim, spelling);
        char *space = memchr(spelling->data, ' ', spelling->size);
        if (!space || space != memrchr(spelling->data, ' ', spelling->size))
            return false;
        *cut = space - spelling->data;
        memmove(space, space + 1, spelling->size - *cut - 1);
        buf_truncate(spelling, spelling->size - 1);
        return true;
    }
    if (*skim->at != '[' || !skim_first(skim) || *skim->at != '"')
        return false;
    skim_string(skim, spelling);
    *cut = spelling->size;
    if (!skim_next(skim) || *skim->at != '"')
        return false;
    skim_string(skim, spelling);
    return !skim_next(skim);
}

static int read_merges(struct bpe *bpe, struct table table, struct error *error)
{
    static const char heading[] = "\"#version"; /* left over from merges.txt */
    struct skim skim = table.start;
    if (!skim.at || *skim.at != '[')
        return error_set(error, EINVAL, "`merges` must be an array");
    int r = merges_reserve(&bpe->merges, table.n_items, error);
    if (r < 0)
        return r;
    CLEANUP(buf_free) struct buf spelling = {0};
    size_t index = 0, cut;
    for (bool more = skim_first(&skim); more; more = skim_next(&skim), index++) {
        buf_truncate(&spelling, 0);
        if (strncmp(skim.at, heading, strlen(heading)) == 0)
            skim_skip(&skim);
        else if (read_pair(&skim, &spelling, &cut))
            r = merges_add(&bpe->merges, bpe->vocab, spelling.data, spelling.size, cut, error);
        else
            r = error_set(error, EINVAL, "it is not two tokens");
        if (r < 0)
            return error_wrap(error, r, "merge %zu", index);
    }
    return 0;
}

static int refuse_unsupported(const struct json_object *model, struct error *error)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    struct json_object *value;
    int r = field_find(model, "type", json_type_string, &value, error);
    if (r < 0)
        return r;
    if (value && strcmp(json_object_get_string(value), "BPE") != 0)
        return error_set(error, ENOTSUP, "the type `%.64s` is not supported, only BPE",
                         json_object_get_string(value));
    for (size_t i = 0; i < ARRAY_SIZE(affixes); i++) {
        if ((r = field_find(model, affixes[i], json_type_string, &value, error)) < 0)
            return r;
        if (value && json_object_get_string_len(value) > 0)
            return error_set(error, ENOTSUP, "`%s` is not supported", affixes[i]);
    }
    value = json_get(model, "dropout");
    if (value && (!json_is_number(value) || json_object_get_double(value) != 0))
        return error_set(error, ENOTSUP, "`dropout` is not supported");
    return 0;
}

static int read_model(struct tokenizer *tokenizer, const struct json_object *model,
                      const struct outline *outline, struct error *error)
{
    struct bpe *bpe = &tokenizer->bpe;
    struct json_object *unk;
    int r =
        FIELD_FLAGS(model, error, {"fuse_unk", &bpe->fuse_unk},
                    {"byte_fallback", &bpe->byte_fallback}, {"ignore_merges", &bpe->ignore_merges});
    if (r < 0 || (r = refuse_unsupported(model, error)) < 0 ||
        (r = field_find(model, "unk_token", json_type_string, &unk, error)) < 0 ||
        (r = read_vocab(&tokenizer->vocab, outline->vocab, error)) < 0)
        return r;
    if (unk) {
        int32_t id = vocab_find(bpe->vocab, json_object_get_string(unk),
                                json_object_get_string_len(unk), TOKEN_MODEL);
        bpe->unk = id < 0 ? BPE_UNK_MISSING : id;
    }
    return read_merges(bpe, outline->merges, error);
}

int load_model(struct load *load, const struct buf *text)
{
    struct skim skim;
    int r = skim_check(buf_string(text), text->size, &skim, load->error);
    if (r < 0)
        return r;
    if (*skim.at != '{')
        return error_set(load->error, EINVAL, "it does not hold a JSON object");

    struct outline outline = {.copied = skim.at};
    outline_object(&outline, &skim, false);
    buf_add(&outline.rest, outline.copied, skim.at - outline.copied);
    r = json_parse(outline.rest.data, outline.rest.size, &load->root, load->error);
    buf_free(&outline.rest);

    struct json_object *model;
    if (r < 0 || (r = field_get(load->root, "model", json_type_object, &model, load->error)) < 0)
        return r;
    r = read_model(load->tokenizer, model, &outline, load->error);
    return r < 0 ? error_wrap(load->error, r, "model") : 0;
}
