#include "libkv/chat/truncate.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/chat/messages.h"

/* The bytes of a text that may be cut. */
struct range {
    size_t start, end;
};

static struct range find_cuttable(const char *text, size_t size, struct json_object *keep)
{
    struct range range = {0, size};
    for (size_t i = 0; i < json_length(keep); i++) {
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

static struct range cuttable_of(struct json_object *string, struct json_object *keep)
{
    size_t size = json_object_get_string_len(string);
    return size ? find_cuttable(json_object_get_string(string), size, keep) : (struct range){0};
}

/* A message's content is one text, or parts that each may have one. NULL where there is none. */
static struct json_object *text_at(struct json_object *content, size_t part)
{
    return json_length(content) ? json_get(json_object_array_get_idx(content, part), "text")
                                : content;
}

static struct json_object *content_at(struct json_object *messages, size_t index)
{
    return json_get(json_object_array_get_idx(messages, index), "content");
}

/* An old turn need not stay for an instruction with which the last turn starts too. */
static bool holds_instruction(struct json_object *messages, size_t index, size_t last,
                              struct json_object *keep)
{
    struct json_object *own = text_at(content_at(messages, index), 0);
    struct json_object *latest = text_at(content_at(messages, last), 0);
    size_t n_kept = cuttable_of(own, keep).start;
    if (n_kept == 0 || n_kept == (size_t)json_object_get_string_len(own))
        return n_kept > 0;
    return (size_t)json_object_get_string_len(latest) < n_kept ||
           memcmp(json_object_get_string(own), json_object_get_string(latest), n_kept) != 0;
}

bool truncate_turns(struct json_object *messages, struct json_object *keep, size_t n_bytes)
{
    size_t n = json_length(messages), last = n, dropped = 0;
    while (last > 0 && !messages_have_role(messages, --last, "user"))
        continue;

    /* The messages that stay are appended, and then all of the originals are deleted. */
    bool drops = true;
    for (size_t i = 0; i < n; i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (messages_have_role(messages, i, "user"))
            drops = i < last && dropped <= n_bytes && !holds_instruction(messages, i, last, keep);
        if (drops && i < last && !messages_instruct(messages, i))
            dropped += strlen(json_object_to_json_string(message));
        else
            json_object_array_add(messages, json_object_get(message));
    }
    json_object_array_del_idx(messages, 0, n);
    return dropped > 0;
}

struct json_object *truncate_choose_text(struct json_object *messages, struct json_object *keep)
{
    struct json_object *longest = NULL;
    size_t most = 0;
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *content = content_at(messages, i);
        size_t n_parts = messages_instruct(messages, i) ? 0 : MAX(json_length(content), 1);
        for (size_t part = 0; part < n_parts; part++) {
            struct range range = cuttable_of(text_at(content, part), keep);
            if (range.end - range.start > most) {
                most = range.end - range.start;
                longest = text_at(content, part);
            }
        }
    }
    return longest;
}

bool truncate_text(const struct tokenizer *tokenizer, struct json_object *string,
                   struct json_object *keep, size_t n_tokens, size_t n_least)
{
    const char *text = json_object_get_string(string);
    struct range range = cuttable_of(string, keep);
    size_t size = range.end - range.start;
    CLEANUP(freep) char *untrusted = xcalloc(size, 1);
    CLEANUP(tokens_free) struct tokens tokens = {0};
    struct error ignored;
    if (size == 0 ||
        tokenizer_encode(tokenizer, text + range.start, size, untrusted, &tokens, &ignored) < 0 ||
        tokens.n <= n_least)
        return false;

    /* The tokens that stay say how many bytes do. */
    CLEANUP(buf_free) struct buf kept = {0};
    for (size_t i = MIN(n_tokens, tokens.n - n_least); i < tokens.n; i++)
        tokenizer_decode(tokenizer, tokens.ids[i], false, &kept);
    size_t cut = range.end - MIN(kept.size, size - 1);
    while (cut < range.end && utf8_is_continuation(text[cut]))
        cut++;
    CLEANUP(buf_free) struct buf rest = {0};
    buf_add(&rest, text, range.start);
    buf_add(&rest, text + cut, json_object_get_string_len(string) - cut);
    return json_object_set_string_len(string, rest.data, (int)rest.size);
}

/*
 * How many of `n` tokens, from `ids` on in steps of `step`, hold `part`. Normalisation may change a
 * text's size, so the part is measured as its own tokens decode.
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
                     struct json_object *keep, size_t n_marks, size_t wanted, struct tokens *tokens)
{
    struct range range = size ? find_cuttable(text, size, keep) : (struct range){0};
    int32_t *ids = tokens->ids;
    size_t n = tokens->n;
    size_t n_head =
        n_marks + count_covering(tokenizer, text, range.start, ids + n_marks, n - n_marks, 1);
    size_t n_tail = range.end < size ? count_covering(tokenizer, text + range.end, size - range.end,
                                                      ids + n - 1, n - n_head, -1)
                                     : 0;

    /* An instruction with nothing left to apply it to would get a reply all the same. */
    size_t n_least = n_head + n_tail + (range.end - range.start < size ? TRUNCATE_TEXT_MIN : 0);
    tokens->n = MIN(MAX(wanted, n_least), n);
    memmove(ids + n_head, ids + n_head + n - tokens->n, (tokens->n - n_head) * sizeof *ids);
}
