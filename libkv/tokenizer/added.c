/* The sorted tokens serve as a trie: each byte of text narrows the range that may still match. */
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
    return order ? order : b->id - a->id; /* The last of equals is the one that matches. */
}

/* The first of [low, high) whose byte at `depth` is at least `byte`. All have such a byte. */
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

/* The longest token at `at` that trust allows, or NULL. */
static const struct added_token *longest_at(const struct added *added, const struct span *text,
                                            size_t at)
{
    const unsigned char *bytes = (const unsigned char *)text->data + at;
    const struct added_token *best = NULL;
    size_t low = added->starts[bytes[0]], high = added->starts[bytes[0] + 1];
    for (size_t depth = 1; low < high; depth++) {
        for (; low < high && added->tokens[low].text.size == depth; low++)
            if (span_is_trusted(text, at + depth - added->tokens[low].n_guarded, at + depth))
                best = &added->tokens[low];
        if (at + depth == text->size)
            break;
        low = lower_bound(added, low, high, depth, bytes[depth]);
        high = lower_bound(added, low, high, depth, bytes[depth] + 1);
    }
    return best;
}

bool added_next(const struct added *added, const struct span *text, struct added_walk *walk)
{
    if (walk->id < 0)
        return false;
    for (size_t at = walk->searched; added->n > 0 && at < text->size;) {
        const struct added_token *token = longest_at(added, text, at);
        if (!token) {
            at++;
            continue;
        }
        size_t start = at, end = at += token->text.size;
        if (token->options.single_word && unicode_touches_word(text, start, end))
            continue;
        /* As in `tokenizers`, the search goes on within the white space that a token took. */
        walk->searched = end;
        if (token->options.lstrip)
            start = unicode_skip_space_back(text->data, walk->consumed, start);
        if (token->options.rstrip)
            end = walk->space_end =
                unicode_skip_space(text->data, MAX(end, walk->space_end), text->size);
        walk->plain = span_slice(text, walk->consumed, MAX(start, walk->consumed));
        walk->id = token->id;
        walk->consumed = end;
        return true;
    }
    walk->plain = span_slice(text, walk->consumed, text->size);
    walk->id = -1;
    return true;
}
