/*
 * Leftmost-longest matching over a sorted array, which serves as an implicit trie. The tokens that
 * share a prefix form a range of the array, and each further byte of text narrows that range by
 * binary search. A table by first byte rejects most positions in one look-up.
 */
#include "libkv/tokenizer/added.h"

#include "common/base/alloc.h"
#include "libkv/tokenizer/unicode.h"

void added_free(struct added *added)
{
    for (size_t i = 0; i < added->n; i++)
        buf_free(&added->tokens[i].text);
    free(added->tokens);
    *added = (struct added){0};
}

void added_add(struct added *added, struct added_token token)
{
    GROW(added->tokens, added->capacity, added->n + 1);
    added->tokens[added->n++] = token;
}

static int compare_tokens(const void *left, const void *right)
{
    const struct added_token *a = left, *b = right;
    int order = memcmp(a->text.data, b->text.data, MIN(a->text.size, b->text.size));
    if (order == 0)
        order = (a->text.size > b->text.size) - (a->text.size < b->text.size);
    /* Among equal texts the lowest id sorts last, which makes it the token that matches. */
    return order ? order : b->id - a->id;
}

/*
 * The first token in [low, high) whose byte at `depth` is at least `byte`. Every token in the range
 * must be longer than `depth`.
 */
static size_t lower_bound(const struct added *added, size_t low, size_t high, size_t depth,
                          unsigned byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((unsigned char)added->tokens[middle].text.data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void added_finish(struct added *added)
{
    if (added->n)
        qsort(added->tokens, added->n, sizeof *added->tokens, compare_tokens);
    for (unsigned byte = 0; byte < ARRAY_SIZE(added->starts); byte++)
        added->starts[byte] = lower_bound(added, 0, added->n, 0, byte);
}

/* The longest token that matches at offset `at` on trusted bytes, or NULL. */
static const struct added_token *longest_at(const struct added *added, const struct span *text,
                                            size_t at)
{
    const unsigned char *bytes = (const unsigned char *)text->data + at;
    const struct added_token *best = NULL;
    size_t low = added->starts[bytes[0]], high = added->starts[bytes[0] + 1];
    for (size_t depth = 1; low < high; depth++) {
        for (; low < high && added->tokens[low].text.size == depth; low++)
            if (span_is_trusted(text, at + depth - added->tokens[low].n_trusted, at + depth))
                best = &added->tokens[low];
        if (at + depth == text->size)
            break;
        low = lower_bound(added, low, high, depth, bytes[depth]);
        high = lower_bound(added, low, high, depth, bytes[depth] + 1);
    }
    return best;
}

bool added_next(const struct added *added, const struct span *text, struct added_iter *iter)
{
    if (iter->id < 0)
        return false;
    for (size_t at = iter->searched; added->n > 0 && at < text->size;) {
        const struct added_token *token = longest_at(added, text, at);
        if (!token) {
            at++;
            continue;
        }
        size_t start = at, end = at += token->text.size;
        if (token->options.single_word && unicode_touches_word(text, start, end))
            continue;
        /* As in `tokenizers`, the search resumes inside the white space that rstrip absorbs. */
        iter->searched = end;
        if (token->options.lstrip)
            start = unicode_skip_space_back(text->data, iter->consumed, start);
        if (token->options.rstrip)
            end = iter->space_end =
                unicode_skip_space(text->data, MAX(end, iter->space_end), text->size);
        iter->plain = span_slice(text, iter->consumed, MAX(start, iter->consumed));
        iter->id = token->id;
        iter->consumed = end;
        return true;
    }
    iter->plain = span_slice(text, iter->consumed, text->size);
    iter->id = -1;
    return true;
}
