#include "model/truncate.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "model/messages.h"

bool truncate_turns(struct json_object *messages, size_t n_bytes)
{
    size_t n = json_length(messages), first = 0, dropped = 0;
    while (messages_instruct(messages, first))
        first++;
    size_t end = first;
    for (size_t i = first; i < n; i++) {
        if (i > first && messages_have_role(messages, i, "user")) {
            if (end > first && dropped > n_bytes)
                break;
            end = i;
        }
        dropped += strlen(json_object_to_json_string(json_object_array_get_idx(messages, i)));
    }
    return end > first && json_object_array_del_idx(messages, first, end - first) == 0;
}

static struct json_object *longer(struct json_object *a, struct json_object *b)
{
    return json_object_get_string_len(b) > json_object_get_string_len(a) ? b : a;
}

static struct json_object *longest_text(struct json_object *messages)
{
    struct json_object *longest = NULL;
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *content = json_get(json_object_array_get_idx(messages, i), "content");
        longest = longer(longest, content);
        for (size_t j = 0; j < json_length(content); j++)
            longest = longer(longest, json_get(json_object_array_get_idx(content, j), "text"));
    }
    return longest;
}

bool truncate_text(const struct tokenizer *tokenizer, struct json_object *messages, size_t n_tokens,
                   size_t n_least)
{
    struct json_object *longest = longest_text(messages);
    const char *text = json_object_get_string(longest);
    size_t size = json_object_get_string_len(longest);
    CLEANUP(freep) char *untrusted = xcalloc(size, 1);
    CLEANUP(tokens_free) struct tokens tokens = {0};
    struct error ignored;
    if (size == 0 || tokenizer_encode(tokenizer, text, size, untrusted, &tokens, &ignored) < 0 ||
        tokens.n <= n_least)
        return false;

    /* The tokens that stay say how many bytes do. */
    CLEANUP(buf_free) struct buf kept = {0};
    for (size_t i = MIN(n_tokens, tokens.n - n_least); i < tokens.n; i++)
        tokenizer_decode(tokenizer, tokens.ids[i], false, &kept);
    size_t cut = size - MIN(kept.size, size - 1);
    while (cut < size && utf8_is_continuation(text[cut]))
        cut++;
    CLEANUP(freep) char *rest = xmemdup(text + cut, size - cut);
    return json_object_set_string_len(longest, rest, (int)(size - cut));
}
