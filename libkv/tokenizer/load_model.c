/*
 * Loads the "model" member of tokenizer.json. Its two large tables, the vocabulary and the merges,
 * are read in place with json_cursor.h. json-c parses the rest of the document.
 */
#include <errno.h>

#include "libkv/tokenizer/json_cursor.h"
#include "libkv/tokenizer/load.h"

struct table {
    struct json_cursor start; /* start.at is NULL if the table is absent */
    size_t n_items;
};

/* The document, separated into the two tables and everything else. */
struct document {
    struct table vocab, merges;
    struct buf rest;    /* the document's text with null in place of each table */
    const char *copied; /* the end of the text that has been copied to `rest` */
};

static bool equals(const struct buf *text, const char *word)
{
    return text->size == strlen(word) && strcmp(text->data, word) == 0;
}

static void extract_table(struct document *document, struct json_cursor *cursor,
                          struct table *table)
{
    buf_add(&document->rest, document->copied, cursor->at - document->copied);
    buf_add_string(&document->rest, "null");
    table->start = *cursor;
    table->n_items = json_cursor_skip(cursor);
    document->copied = cursor->at;
}

static void extract_tables(struct document *document, struct json_cursor *cursor, bool is_model)
{
    for (bool more = json_cursor_enter(cursor); more; more = json_cursor_next(cursor)) {
        CLEANUP(buf_free) struct buf key = {0};
        json_cursor_read_string(cursor, &key);
        if (!is_model && equals(&key, "model") && *cursor->at == '{')
            extract_tables(document, cursor, true);
        else if (is_model && equals(&key, "vocab"))
            extract_table(document, cursor, &document->vocab);
        else if (is_model && equals(&key, "merges"))
            extract_table(document, cursor, &document->merges);
        else
            json_cursor_skip(cursor);
    }
}

static int read_vocab(struct vocab *vocab, struct table table, struct error *error)
{
    struct json_cursor cursor = table.start;
    if (!cursor.at || *cursor.at != '{' || table.n_items == 0)
        return error_set(error, EINVAL, "`vocab` must be an object of tokens and their ids");
    vocab_reserve(vocab, table.n_items);
    CLEANUP(buf_free) struct buf piece = {0};
    for (bool more = json_cursor_enter(&cursor); more; more = json_cursor_next(&cursor)) {
        buf_truncate(&piece, 0);
        json_cursor_read_string(&cursor, &piece);
        int r = vocab_add(vocab, piece.data, piece.size, json_cursor_read_id(&cursor), TOKEN_MODEL,
                          error);
        if (r < 0)
            return r;
    }
    return 0;
}

/*
 * Reads a merge written as "a b" or ["a", "b"]. Sets `piece` to "ab" and *cut to the size of "a".
 */
static bool read_pair(struct json_cursor *cursor, struct buf *piece, size_t *cut)
{
    if (*cursor->at == '"') {
        json_cursor_read_string(cursor, piece);
        char *space = memchr(piece->data, ' ', piece->size);
        if (!space || space != memrchr(piece->data, ' ', piece->size))
            return false;
        *cut = space - piece->data;
        memmove(space, space + 1, piece->size - *cut - 1);
        buf_truncate(piece, piece->size - 1);
        return true;
    }
    if (*cursor->at != '[' || !json_cursor_enter(cursor) || *cursor->at != '"')
        return false;
    json_cursor_read_string(cursor, piece);
    *cut = piece->size;
    if (!json_cursor_next(cursor) || *cursor->at != '"')
        return false;
    json_cursor_read_string(cursor, piece);
    return !json_cursor_next(cursor);
}

static int read_merges(struct bpe *bpe, struct table table, struct error *error)
{
    static const char heading[] = "\"#version"; /* left over from merges.txt */
    struct json_cursor cursor = table.start;
    if (!cursor.at || *cursor.at != '[')
        return error_set(error, EINVAL, "`merges` must be an array");
    int r = merges_reserve(&bpe->merges, table.n_items, error);
    if (r < 0)
        return r;
    CLEANUP(buf_free) struct buf piece = {0};
    size_t index = 0, cut;
    for (bool more = json_cursor_enter(&cursor); more; more = json_cursor_next(&cursor), index++) {
        buf_truncate(&piece, 0);
        if (strncmp(cursor.at, heading, strlen(heading)) == 0)
            json_cursor_skip(&cursor);
        else if (read_pair(&cursor, &piece, &cut))
            r = merges_add(&bpe->merges, bpe->vocab, piece.data, piece.size, cut, error);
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
                      const struct document *document, struct error *error)
{
    struct bpe *bpe = &tokenizer->bpe;
    struct json_object *unk;
    int r =
        FIELD_FLAGS(model, error, {"fuse_unk", &bpe->fuse_unk},
                    {"byte_fallback", &bpe->byte_fallback}, {"ignore_merges", &bpe->ignore_merges});
    if (r < 0 || (r = refuse_unsupported(model, error)) < 0 ||
        (r = field_find(model, "unk_token", json_type_string, &unk, error)) < 0 ||
        (r = read_vocab(&tokenizer->vocab, document->vocab, error)) < 0)
        return r;
    if (unk) {
        int32_t id = vocab_find(bpe->vocab, json_object_get_string(unk),
                                json_object_get_string_len(unk), TOKEN_MODEL);
        bpe->unk = id < 0 ? BPE_UNK_MISSING : id;
    }
    return read_merges(bpe, document->merges, error);
}

int load_model(struct load *load, const struct buf *text)
{
    struct json_cursor cursor;
    int r = json_cursor_open(buf_string(text), text->size, &cursor, load->error);
    if (r < 0)
        return r;
    if (*cursor.at != '{')
        return error_set(load->error, EINVAL, "it does not hold a JSON object");

    struct document document = {.copied = cursor.at};
    extract_tables(&document, &cursor, false);
    buf_add(&document.rest, document.copied, cursor.at - document.copied);
    r = json_parse(document.rest.data, document.rest.size, &load->root, load->error);
    buf_free(&document.rest);

    struct json_object *model;
    if (r < 0 || (r = field_get(load->root, "model", json_type_object, &model, load->error)) < 0)
        return r;
    r = read_model(load->tokenizer, model, &document, load->error);
    return r < 0 ? error_wrap(load->error, r, "model") : 0;
}
