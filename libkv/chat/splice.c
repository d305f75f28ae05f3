#include "libkv/chat/splice.h"

#include <ctype.h>
#include <string.h>

#include "common/base/utf8.h"

struct range {
    size_t start, end;
};

/* Searches `within` for the text, and on success narrows `within` to the match. */
static bool find(const struct prompt *prompt, const char *text, size_t size, struct range *within)
{
    const char *all = prompt->text.data, *at = NULL;
    if (within->start < within->end)
        at = memmem(all + within->start, within->end - within->start, text, size);
    if (at)
        *within = (struct range){at - all, at - all + size};
    return at;
}

/* The text by which a message is found: its content, or else its first call's name. */
static struct text_view anchor_of(const struct message *message)
{
    if (message->content.size > 0 || message->n_calls == 0)
        return message->content;
    const char *name = message_call(message, 0).name;
    return (struct text_view){name, strlen(name)};
}

/* Finds the anchor, which the template may have trimmed, among the prompt's untrusted bytes. */
static bool find_anchor(const struct prompt *prompt, const struct message *message, size_t from,
                        struct range *out)
{
    struct text_view anchor = anchor_of(message);
    const char *text = anchor.bytes;
    size_t size = anchor.size;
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

/* Finds the text of `ids` around the anchor, with the template's own bytes on both sides. */
static bool find_reply(const struct tokenizer *tokenizer, const struct prompt *prompt,
                       const struct tokens *ids, size_t from, struct range anchor,
                       struct range *out)
{
    /* Some tokenizers decode a space before the first word, so try with it and without. */
    for (int bare = 0; bare < 2; bare++) {
        CLEANUP(buf_free) struct buf text = {0};
        for (size_t i = 0; i < ids->n; i++)
            tokenizer_decode(tokenizer, ids->ids[i], bare && i == 0, &text);
        *out = (struct range){from, MIN(anchor.start + text.size, prompt->text.size)};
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

/*
 * Encodes a piece of the prompt. After a reply, the piece must not gain the prefix space that some
 * tokenizers put before all text. Returns 1 if that cannot be avoided.
 */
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
                  const struct messages *messages, struct tokens *out, struct error *error)
{
    size_t first = out->n, n_encoded = 0, from = 0, n = messages->n;
    while (n > 0 && messages->items[n - 1].ids.n == 0)
        n--;
    int r = 0;
    for (size_t i = 0; i < n && r == 0 && prompt->text.size > 0; i++) {
        const struct message *message = &messages->items[i];
        const struct tokens *ids = &message->ids;
        struct range anchor, reply;
        /* Templates move instructions about, but keep the other messages in order. */
        if (role_is_instruction(message->role) || !find_anchor(prompt, message, from, &anchor))
            continue;
        if (ids->n > 0 && find_reply(tokenizer, prompt, ids, from, anchor, &reply)) {
            r = encode_between(tokenizer, prompt, (struct range){n_encoded, reply.start}, out,
                               error);
            for (size_t j = 0; j < ids->n; j++)
                tokens_add(out, ids->ids[j]);
            n_encoded = reply.end;
        }
        from = MAX(anchor.end, n_encoded);
    }
    if (r == 0)
        r = encode_between(tokenizer, prompt, (struct range){n_encoded, prompt->text.size}, out,
                           error);
    if (r <= 0)
        return r;

    /* Splicing would have changed the text, so encode the prompt whole. */
    out->n = first;
    return encode_between(tokenizer, prompt, (struct range){0, prompt->text.size}, out, error);
}
