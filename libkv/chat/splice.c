#include "libkv/chat/splice.h"

#include <ctype.h>
#include <string.h>

#include "common/base/utf8.h"
#include "libkv/chat/messages.h"
#include "libkv/chat/tools.h"

struct range {
    size_t start, end;
};

void splice_mark(struct json_object *message, const struct tokens *ids)
{
    json_object_set_userdata(message, (void *)ids, NULL);
}

/* Looks from within->start to within->end, and narrows that to what it finds. */
static bool find(const struct prompt *prompt, const char *text, size_t size, struct range *within)
{
    const char *all = prompt->text.data, *at = NULL;
    if (within->start < within->end)
        at = memmem(all + within->start, within->end - within->start, text, size);
    if (at)
        *within = (struct range){at - all, at - all + size};
    return at;
}

/* Its content or, if it has none, the name in its first call. */
static struct json_object *landmark_of(const struct json_object *message)
{
    struct json_object *content = json_get(message, "content"),
                       *calls = json_get(message, "tool_calls");
    if (json_object_get_string_len(content) > 0 || json_length(calls) == 0)
        return content;
    return json_get(tools_function(json_object_array_get_idx(calls, 0)), "name");
}

/* Where the template put that, which it may have trimmed. */
static bool find_content(const struct prompt *prompt, const struct json_object *message,
                         size_t from, struct range *out)
{
    struct json_object *content = landmark_of(message);
    const char *text = json_object_get_string(content);
    size_t size = json_object_get_string_len(content);
    while (size > 0 && isspace((unsigned char)*text))
        text++, size--;
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    for (; size > 0; from = out->start + 1) {
        *out = (struct range){from, prompt->text.size};
        if (!find(prompt, text, size, out))
            return false;
        if (!memchr(prompt->trusted.data + out->start, 1, size))
            return true;
    }
    return false;
}

/* Where the ids' text stands around that content, between two bytes of the template's own. */
static bool find_reply(const struct tokenizer *tokenizer, const struct prompt *prompt,
                       const struct tokens *ids, size_t from, struct range content,
                       struct range *out)
{
    /* Some tokenizers spell a space before the first word, which the template may or may not. */
    for (int bare = 0; bare < 2; bare++) {
        CLEANUP(buf_free) struct buf text = {0};
        for (size_t i = 0; i < ids->n; i++)
            tokenizer_decode(tokenizer, ids->ids[i], bare && i == 0, &text);
        *out = (struct range){from, MIN(content.start + text.size, prompt->text.size)};
        if (text.size > 0 && utf8_valid_prefix(text.data, text.size) == text.size &&
            find(prompt, text.data, text.size, out) && out->start > 0 &&
            prompt->trusted.data[out->start - 1] &&
            (out->end == prompt->text.size || prompt->trusted.data[out->end]))
            return true;
    }
    return false;
}

static size_t count_spaces(const char *text, size_t size)
{
    size_t n = 0;
    while (n < size && text[n] == ' ')
        n++;
    return n;
}

/* Text after a reply must not gain the space that some tokenizers put before all text. Returns 1 if
 * that cannot be helped. */
static int encode_between(const struct tokenizer *tokenizer, const struct prompt *prompt,
                          struct range range, struct tokens *out, struct error *error)
{
    const char *text = buf_string(&prompt->text), *trusted = buf_string(&prompt->trusted);
    size_t first = out->n, n_spaces = count_spaces(text + range.start, range.end - range.start);
    for (size_t start = range.start; start <= range.start + (n_spaces > 0); start++) {
        out->n = first;
        int r = tokenizer_encode(tokenizer, text + start, range.end - start, trusted + start, out,
                                 error);
        if (r < 0 || range.start == 0)
            return r;
        CLEANUP(buf_free) struct buf opening = {0};
        size_t n = first;
        while (n < out->n && count_spaces(opening.data, opening.size) == opening.size)
            tokenizer_decode(tokenizer, out->ids[n++], false, &opening);
        if (count_spaces(opening.data, opening.size) == n_spaces)
            return 0;
    }
    return 1;
}

int splice_encode(const struct tokenizer *tokenizer, const struct prompt *prompt,
                  const struct json_object *messages, struct tokens *out, struct error *error)
{
    size_t first = out->n, n_encoded = 0, from = 0, n = json_length(messages);
    while (n > 0 && !json_object_get_userdata(json_object_array_get_idx(messages, n - 1)))
        n--;
    int r = 0;
    for (size_t i = 0; i < n && r == 0 && prompt->text.size > 0; i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        const struct tokens *ids = json_object_get_userdata(message);
        struct range content, reply;
        /* Templates move instructions about, but keep the rest in order. */
        if (messages_instruct(messages, i) || !find_content(prompt, message, from, &content))
            continue;
        if (ids && find_reply(tokenizer, prompt, ids, from, content, &reply)) {
            r = encode_between(tokenizer, prompt, (struct range){n_encoded, reply.start}, out,
                               error);
            for (size_t j = 0; j < ids->n; j++)
                tokens_add(out, ids->ids[j]);
            n_encoded = reply.end;
        }
        from = MAX(content.end, n_encoded);
    }
    if (r == 0)
        r = encode_between(tokenizer, prompt, (struct range){n_encoded, prompt->text.size}, out,
                           error);
    if (r <= 0)
        return r;
    out->n = first;
    return encode_between(tokenizer, prompt, (struct range){0, prompt->text.size}, out, error);
}
