#include "libkv/chat/truncate.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

struct range {
    size_t start, end;
};

/* The bytes that may be cut: all but the longest prefix and suffix that are strings of `keep`. */
static struct range find_cuttable(struct text_view view, struct json_object *keep)
{
    const char *text = view.bytes;
    size_t size = view.size;
    struct range range = {0, size};
    for (size_t i = 0; size > 0 && i < json_length(keep); i++) {
        struct json_object *string = json_object_array_get_idx(keep, i);
        const char *kept = json_object_get_string(string);
        size_t n = json_object_get_string_len(string);
        if (n > range.start && n <= size && memcmp(text, kept, n) == 0)
            range.start = n;
        if (n > size - range.end && n <= size && memcmp(text + size - n, kept, n) == 0)
            range.end = size - n;
    }
    range.end = MAX(range.start, range.end);
    return range;
}

/* An old turn stays for its kept prefix, unless the last turn starts with that prefix too. */
static bool holds_instruction(const struct message *old, const struct message *last,
                              struct json_object *keep)
{
    struct text_view text = message_text(old, 0), latest = message_text(last, 0);
    size_t n_kept = find_cuttable(text, keep).start;
    if (n_kept == 0 || n_kept == text.size)
        return n_kept > 0;
    return latest.size < n_kept || memcmp(text.bytes, latest.bytes, n_kept) != 0;
}

/* A stand-in for the size of the message in the prompt. */
static size_t approximate_bytes(const struct message *message)
{
    CLEANUP(buf_free) struct buf text = {0};
    json_append(&text, message->json, JSON_SPACED);
    return text.size;
}

bool truncate_turns(struct messages *messages, struct json_object *keep, size_t n_bytes)
{
    struct message *items = messages->items;
    size_t last = messages->n, n_kept = 0, dropped_bytes = 0;
    while (last > 0 && items[--last].role != ROLE_USER)
        continue;

    bool drops_turn = true;
    for (size_t i = 0; i < messages->n; i++) {
        if (items[i].role == ROLE_USER)
            drops_turn = i < last && dropped_bytes <= n_bytes &&
                         !holds_instruction(&items[i], &items[last], keep);
        if (drops_turn && i < last && !role_is_instruction(items[i].role)) {
            dropped_bytes += approximate_bytes(&items[i]);
            message_free(&items[i]);
        } else {
            items[n_kept++] = items[i];
        }
    }
    messages->n = n_kept;
    return dropped_bytes > 0;
}

static bool truncate_text(const struct tokenizer *tokenizer, struct message *message, size_t index,
                          struct json_object *keep, size_t n_tokens, size_t n_least)
{
    struct text_view view = message_text(message, index);
    const char *text = view.bytes;
    struct range range = find_cuttable(view, keep);
    size_t size = range.end - range.start;
    CLEANUP(freep) char *untrusted = xcalloc(size, 1);
    CLEANUP(tokens_free) struct tokens tokens = {0};
    struct error ignored;
    if (tokenizer_encode(tokenizer, text + range.start, size, untrusted, &tokens, &ignored) < 0 ||
        tokens.n <= n_least)
        return false;

    /* Decoding the tokens that stay tells how many bytes to keep. */
    CLEANUP(buf_free) struct buf kept = {0};
    for (size_t i = MIN(n_tokens, tokens.n - n_least); i < tokens.n; i++)
        tokenizer_decode(tokenizer, tokens.ids[i], false, &kept);
    size_t cut = range.end - MIN(kept.size, size - 1);
    while (cut < range.end && utf8_is_continuation(text[cut]))
        cut++;
    CLEANUP(buf_free) struct buf rest = {0};
    buf_add(&rest, text, range.start);
    buf_add(&rest, text + cut, view.size - cut);
    message_set_text(message, index, &rest);
    return true;
}

bool truncate_longest_text(const struct tokenizer *tokenizer, struct messages *messages,
                           struct json_object *keep, size_t n_tokens, size_t n_least)
{
    struct message *longest = NULL;
    size_t longest_index = 0, most = 0;
    for (size_t i = 0; i < messages->n; i++) {
        struct message *message = &messages->items[i];
        if (role_is_instruction(message->role))
            continue;
        for (size_t index = 0; index < message_n_texts(message); index++) {
            struct range range = find_cuttable(message_text(message, index), keep);
            if (range.end - range.start > most) {
                most = range.end - range.start;
                longest = message;
                longest_index = index;
            }
        }
    }
    return longest && truncate_text(tokenizer, longest, longest_index, keep, n_tokens, n_least);
}

/*
 * Counts how many of `n` tokens it takes to cover `part`, going forward from `ids` or, with a
 * `step` of -1, backward. Normalisation may change a text's size, so `part` is measured by encoding
 * and decoding it.
 */
static size_t count_covering(const struct tokenizer *tokenizer, const char *part, size_t size,
                             const int32_t *ids, size_t n, ptrdiff_t step)
{
    CLEANUP(tokens_free) struct tokens own = {0};
    CLEANUP(buf_free) struct buf wanted = {0};
    CLEANUP(buf_free) struct buf covered = {0};
    if (size && tokenizer_encode(tokenizer, part, size, NULL, &own, &(struct error){0}) < 0)
        return n;
    for (size_t i = 0; i < own.n; i++)
        tokenizer_decode(tokenizer, own.ids[i], false, &wanted);
    size_t count = 0;
    for (; count < n && covered.size < wanted.size; count++)
        tokenizer_decode(tokenizer, ids[(ptrdiff_t)count * step], false, &covered);
    return count;
}

void truncate_tokens(const struct tokenizer *tokenizer, const char *text, size_t size,
                     struct json_object *keep, size_t n_special, size_t wanted,
                     struct tokens *tokens)
{
    struct range range = find_cuttable((struct text_view){text ?: "", size}, keep);
    int32_t *ids = tokens->ids;
    size_t n = tokens->n;
    size_t n_head =
        n_special + count_covering(tokenizer, text, range.start, ids + n_special, n - n_special, 1);
    size_t n_tail = range.end < size ? count_covering(tokenizer, text + range.end, size - range.end,
                                                      ids + n - 1, n - n_head, -1)
                                     : 0;

    /* Some text always stays, or the model would answer an instruction that refers to nothing. */
    size_t n_least = n_head + n_tail + (range.end - range.start < size ? TRUNCATE_TEXT_MIN : 0);
    tokens->n = MIN(MAX(wanted, n_least), n);
    memmove(ids + n_head, ids + n_head + n - tokens->n, (tokens->n - n_head) * sizeof *ids);
}
