#include "libkv/grammar/token_trie.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "libkv/grammar/string_dfa.h"

/* Plain tokens of up to this many characters have a bit set for each length. Few are longer. */
enum { SHORT_MAX = 16 };

/* A trie whose nodes are stored in depth-first order. Tokens with equal bytes are siblings. */
struct trie {
    struct node {
        uint8_t byte;
        uint8_t depth; /* 0 for a token's first byte */
        int32_t token; /* that ends here, or -1 */
        uint32_t end;  /* the index just past this node's subtree */
    } * nodes;
    size_t n, capacity;
};

struct token_trie {
    int n_tokens, n_words; /* A mask has n_words words. */
    struct trie all;
    struct trie closing;      /* the tokens that would close a string */
    uint32_t *plain;          /* [SHORT_MAX + 1][n_words]: row n has plain tokens of length <= n */
    struct tokens long_plain; /* the plain tokens that are longer than SHORT_MAX */
    uint8_t *lengths;         /* [n_tokens]: each plain token's length in characters */
    uint32_t *stripped; /* [n_words]: tokens that lose a leading space at a text's start; or NULL */
};

struct token_text {
    uint64_t head; /* the first 8 bytes, which decide most comparisons */
    uint32_t offset, size;
    int32_t token;
};

static int by_bytes(const void *left, const void *right, void *text)
{
    const struct token_text *a = left, *b = right;
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    return memcmp((char *)text + a->offset, (char *)text + b->offset, MIN(a->size, b->size))
               ?: (int)a->size - (int)b->size;
}

/* `items` must be sorted by their bytes, and none may be empty. */
static struct trie build_trie(const struct token_text *items, size_t n_items, const char *text)
{
    struct trie trie = {0};
    uint32_t path[TOKEN_TRIE_TOKEN_MAX], depth = 0;
    for (const struct token_text *item = items; item < items + n_items; item++) {
        const uint8_t *bytes = (const uint8_t *)text + item->offset;
        uint32_t n_shared = 0;
        while (n_shared < MIN(depth, item->size - 1) &&
               trie.nodes[path[n_shared]].byte == bytes[n_shared])
            n_shared++;
        GROW(trie.nodes, trie.capacity, trie.n + item->size);
        for (depth = n_shared; depth < item->size; depth++) {
            path[depth] = (uint32_t)trie.n++;
            trie.nodes[path[depth]] = (struct node){bytes[depth], (uint8_t)depth, .token = -1};
        }
        trie.nodes[trie.n - 1].token = item->token;
        for (uint32_t i = 0; i < depth; i++)
            trie.nodes[path[i]].end = (uint32_t)trie.n;
    }
    trie.nodes = xreallocarray(trie.nodes, trie.n + 1, sizeof *trie.nodes);
    return trie;
}

enum { CLOSING = -1, NOT_IN_STRING = -2 };

/* How many characters a plain token starts; or CLOSING or NOT_IN_STRING for any other token. */
static int plain_length(const char *bytes, size_t size)
{
    int state = STRING_BOUNDARY, length = 0;
    for (size_t i = 0; i < size; i++) {
        length += state == STRING_BOUNDARY;
        state = string_dfa_next[state][(uint8_t)bytes[i]];
        if (state == STRING_START)
            return NOT_IN_STRING;
        if (state == STRING_END)
            return CLOSING;
    }
    return length;
}

static uint32_t *plain_up_to(const struct token_trie *vocab, uint32_t length)
{
    return vocab->plain + (size_t)MIN(length, SHORT_MAX) * vocab->n_words;
}

/* Fills the sets of plain tokens. Moves the closing tokens to the front, and returns how many. */
static size_t classify_for_strings(struct token_trie *vocab, struct token_text *items, size_t n,
                                   const char *text)
{
    size_t n_closing = 0;
    for (size_t i = 0; i < n; i++) {
        int32_t token = items[i].token;
        int length = plain_length(text + items[i].offset, items[i].size);
        vocab->lengths[token] = (uint8_t)MAX(length, 0);
        if (length > SHORT_MAX)
            tokens_add(&vocab->long_plain, token);
        else if (length > 0)
            bits_add(plain_up_to(vocab, length), token);
        else if (length == CLOSING)
            items[n_closing++] = items[i];
    }
    for (int i = vocab->n_words; i < (SHORT_MAX + 1) * vocab->n_words; i++)
        vocab->plain[i] |= vocab->plain[i - vocab->n_words];
    return n_closing;
}

static struct token_text token_text_of(int32_t token, const struct buf *text, size_t offset)
{
    struct token_text item = {0, (uint32_t)offset, (uint32_t)(text->size - offset), token};
    for (size_t i = 0; i < sizeof item.head; i++)
        item.head = item.head << 8 | (i < item.size ? (uint8_t)text->data[offset + i] : 0);
    return item;
}

struct token_trie *token_trie_new(int n_tokens, token_decoder *decode, const void *context)
{
    int n_words = bits_n_words(n_tokens);
    struct token_trie *vocab = xmalloc(sizeof *vocab);
    *vocab = (struct token_trie){n_tokens, n_words,
                                 .plain = xcalloc(SHORT_MAX + 1, n_words * sizeof(uint32_t)),
                                 .lengths = xcalloc(n_tokens, 1)};
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(buf_free) struct buf as_first = {0};
    CLEANUP(freep) struct token_text *items = xcalloc(n_tokens, sizeof *items);
    size_t n = 0;
    for (int32_t token = 0; token < n_tokens; token++) {
        size_t offset = text.size;
        decode(context, token, false, &text);
        if (text.size == offset || text.size - offset > TOKEN_TRIE_TOKEN_MAX)
            continue;
        items[n++] = token_text_of(token, &text, offset);
        buf_truncate(&as_first, 0);
        decode(context, token, true, &as_first);
        if (as_first.size == text.size - offset)
            continue;
        if (text.data[offset] != ' ' || as_first.size != text.size - offset - 1) {
            n--; /* It differs at the start of a text by more than a space, so never allow it. */
            continue;
        }
        vocab->stripped = vocab->stripped ?: xcalloc(n_words, sizeof(uint32_t));
        bits_add(vocab->stripped, token);
    }
    qsort_r(items, n, sizeof *items, by_bytes, text.data);
    vocab->all = build_trie(items, n, buf_string(&text));
    vocab->closing = build_trie(items, classify_for_strings(vocab, items, n, buf_string(&text)),
                                buf_string(&text));
    return vocab;
}

void token_trie_free(struct token_trie *vocab)
{
    if (!vocab)
        return;
    free(vocab->all.nodes);
    free(vocab->closing.nodes);
    free(vocab->plain);
    tokens_free(&vocab->long_plain);
    free(vocab->lengths);
    free(vocab->stripped);
    free(vocab);
}

/* Adds to `mask` the tokens that one stack can accept, among the nodes from `first` to `end`. */
static void walk(const struct node *first, const struct node *end, const struct trie *trie,
                 struct matcher *matcher, size_t stack, uint32_t *mask)
{
    if (first == end)
        return;
    struct stack_set here = matcher_stacks(matcher), path[TOKEN_TRIE_TOKEN_MAX + 1];
    path[first->depth] = matcher_branch(matcher, stack);
    for (const struct node *node = first; node < end && matcher->work > 0;) {
        struct stack_set next = matcher_step(matcher, path[node->depth], node->byte);
        if (next.first == next.end) {
            node = &trie->nodes[node->end];
            continue;
        }
        if (node->token >= 0)
            bits_add(mask, node->token);
        path[node++->depth + 1] = next;
    }
    matcher_rewind(matcher, here);
}

static void add_plain(const struct token_trie *vocab, uint32_t max_length, uint32_t *mask)
{
    const uint32_t *plain = plain_up_to(vocab, max_length);
    for (int i = 0; i < vocab->n_words; i++)
        mask[i] |= plain[i];
    for (size_t i = 0; i < vocab->long_plain.n; i++)
        if (vocab->lengths[vocab->long_plain.ids[i]] <= max_length)
            bits_add(mask, vocab->long_plain.ids[i]);
}

/* For the first token of a text: matches the `stripped` tokens again, without their space. */
static void strip_spaces(const struct token_trie *vocab, struct matcher *matcher, uint32_t *mask)
{
    CLEANUP(freep) uint32_t *without_space = xcalloc(vocab->n_words, sizeof *without_space);
    const struct trie *trie = &vocab->all;
    for (const struct node *top = trie->nodes; top < trie->nodes + trie->n;
         top = &trie->nodes[top->end]) {
        if (top->byte == ' ' && top->token >= 0)
            bits_add(without_space, top->token);
        for (size_t stack = 0; top->byte == ' ' && stack < matcher->stacks.n; stack++)
            walk(top + 1, &trie->nodes[top->end], trie, matcher, stack, without_space);
    }
    for (int i = 0; i < vocab->n_words; i++)
        mask[i] = (mask[i] & ~vocab->stripped[i]) | (without_space[i] & vocab->stripped[i]);
}

void token_trie_fill_mask(const struct token_trie *vocab, struct matcher *matcher, bool first,
                          uint32_t *mask)
{
    uint32_t max_length = 0;
    memset(mask, 0, vocab->n_words * sizeof *mask);
    for (size_t stack = 0; stack < matcher->stacks.n; stack++) {
        const struct frame *top = &matcher->stacks.items[stack];
        const struct rule *rule = &matcher->grammar->rules[top->rule];
        const struct trie *trie = &vocab->all;
        if (rule->kind == RULE_STRING && top->state == STRING_BOUNDARY) {
            max_length = MAX(max_length, rule->max - top->count);
            trie = &vocab->closing;
        }
        walk(trie->nodes, trie->nodes + trie->n, trie, matcher, stack, mask);
    }
    if (max_length > 0)
        add_plain(vocab, max_length, mask);
    if (first && vocab->stripped)
        strip_spaces(vocab, matcher, mask);
}
