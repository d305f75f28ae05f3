#include "libkv/grammar/token_trie.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "libkv/grammar/quoted.h"

/* Plain tokens of up to so many characters have a set for each length. The rest are few. */
enum { SHORT_MAX = 16 };

/* A trie in depth-first order. Tokens with the same bytes are siblings. */
struct trie {
    struct node {
        uint8_t byte, depth; /* from 0 */
        int32_t token;       /* that ends here, or -1 */
        uint32_t end;        /* of those under it */
    } * nodes;
    size_t n, capacity;
};

struct token_trie {
    int n_tokens, n_words;
    struct trie all;
    struct trie closing; /* those that would end a string */
    uint32_t *plain;     /* [SHORT_MAX + 1][n_words]: those of at most so many characters */
    struct tokens long_plain;
    uint8_t *lengths;   /* [n_tokens], of plain ones */
    uint32_t *stripped; /* those that lose a space at the start of a text; or NULL */
};

struct word {
    uint64_t head; /* the first bytes, which settle most comparisons */
    uint32_t offset, size;
    int32_t token;
};

static int by_bytes(const void *left, const void *right, void *text)
{
    const struct word *a = left, *b = right;
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    return memcmp((char *)text + a->offset, (char *)text + b->offset, MIN(a->size, b->size))
               ?: (int)a->size - (int)b->size;
}

static struct trie trie_of(const struct word *words, size_t n_words, const char *text)
{
    struct trie trie = {0};
    uint32_t path[TOKEN_TRIE_TOKEN_MAX], depth = 0;
    for (const struct word *word = words; word < words + n_words; word++) {
        const uint8_t *bytes = (const uint8_t *)text + word->offset;
        uint32_t n_shared = 0;
        while (n_shared < MIN(depth, word->size - 1) &&
               trie.nodes[path[n_shared]].byte == bytes[n_shared])
            n_shared++;
        GROW(trie.nodes, trie.capacity, trie.n + word->size);
        for (depth = n_shared; depth < word->size; depth++) {
            path[depth] = (uint32_t)trie.n++;
            trie.nodes[path[depth]] = (struct node){bytes[depth], (uint8_t)depth, .token = -1};
        }
        trie.nodes[trie.n - 1].token = word->token;
        for (uint32_t i = 0; i < depth; i++)
            trie.nodes[path[i]].end = (uint32_t)trie.n;
    }
    trie.nodes = xreallocarray(trie.nodes, trie.n + 1, sizeof *trie.nodes);
    return trie;
}

enum { CLOSING = -1, NEVER_QUOTED = -2 };

/* The characters that a plain token starts, or else what it is. */
static int plain_length(const char *bytes, size_t size)
{
    int state = QUOTED_BETWEEN, length = 0;
    for (size_t i = 0; i < size; i++) {
        length += state == QUOTED_BETWEEN;
        state = quoted_next[state][(uint8_t)bytes[i]];
        if (state == QUOTED_START)
            return NEVER_QUOTED;
        if (state == QUOTED_END)
            return CLOSING;
    }
    return length;
}

static uint32_t *plain_up_to(const struct token_trie *token_trie, uint32_t length)
{
    return token_trie->plain + (size_t)MIN(length, SHORT_MAX) * token_trie->n_words;
}

/* Moves the closing words to the front, in order, and counts them. */
static size_t sort_out_plain(struct token_trie *token_trie, struct word *words, size_t n,
                             const char *text)
{
    size_t n_closing = 0;
    for (size_t i = 0; i < n; i++) {
        int32_t token = words[i].token;
        int length = plain_length(text + words[i].offset, words[i].size);
        token_trie->lengths[token] = (uint8_t)MAX(length, 0);
        if (length > SHORT_MAX)
            tokens_add(&token_trie->long_plain, token);
        else if (length > 0)
            bits_add(plain_up_to(token_trie, length), token);
        else if (length == CLOSING)
            words[n_closing++] = words[i];
    }
    for (int i = token_trie->n_words; i < (SHORT_MAX + 1) * token_trie->n_words; i++)
        token_trie->plain[i] |= token_trie->plain[i - token_trie->n_words];
    return n_closing;
}

static struct word word_of(int32_t token, const struct buf *text, size_t offset)
{
    struct word word = {0, (uint32_t)offset, (uint32_t)(text->size - offset), token};
    for (size_t i = 0; i < sizeof word.head; i++)
        word.head = word.head << 8 | (i < word.size ? (uint8_t)text->data[offset + i] : 0);
    return word;
}

struct token_trie *token_trie_new(int n_tokens, token_trie_speller *spell, const void *context)
{
    int n_words = bits_n_words(n_tokens);
    struct token_trie *token_trie = xmalloc(sizeof *token_trie);
    *token_trie = (struct token_trie){n_tokens, n_words,
                                      .plain = xcalloc(SHORT_MAX + 1, n_words * sizeof(uint32_t)),
                                      .lengths = xcalloc(n_tokens, 1)};
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(buf_free) struct buf as_first = {0};
    CLEANUP(freep) struct word *words = xcalloc(n_tokens, sizeof *words);
    size_t n = 0;
    for (int32_t token = 0; token < n_tokens; token++) {
        size_t offset = text.size;
        spell(context, token, false, &text);
        if (text.size == offset || text.size - offset > TOKEN_TRIE_TOKEN_MAX)
            continue;
        words[n++] = word_of(token, &text, offset);
        buf_truncate(&as_first, 0);
        spell(context, token, true, &as_first);
        if (as_first.size == text.size - offset)
            continue;
        if (text.data[offset] != ' ' || as_first.size != text.size - offset - 1) {
            n--; /* It changes in some other way, which a mask could not foresee. */
            continue;
        }
        token_trie->stripped = token_trie->stripped ?: xcalloc(n_words, sizeof(uint32_t));
        bits_add(token_trie->stripped, token);
    }
    qsort_r(words, n, sizeof *words, by_bytes, text.data);
    token_trie->all = trie_of(words, n, buf_string(&text));
    token_trie->closing =
        trie_of(words, sort_out_plain(token_trie, words, n, buf_string(&text)), buf_string(&text));
    return token_trie;
}

void token_trie_free(struct token_trie *token_trie)
{
    if (!token_trie)
        return;
    free(token_trie->all.nodes);
    free(token_trie->closing.nodes);
    free(token_trie->plain);
    tokens_free(&token_trie->long_plain);
    free(token_trie->lengths);
    free(token_trie->stripped);
    free(token_trie);
}

int token_trie_size(const struct token_trie *token_trie)
{
    return token_trie->n_tokens;
}

/* Adds the tokens that one way can read, among the nodes from `first` to `end`. */
static void walk(const struct node *first, const struct node *end, const struct trie *trie,
                 struct matcher *matcher, size_t way, uint32_t *mask)
{
    if (first == end)
        return;
    struct position here = matcher_position(matcher), path[TOKEN_TRIE_TOKEN_MAX + 1];
    path[first->depth] = matcher_branch(matcher, way);
    for (const struct node *node = first; node < end && matcher->work > 0;) {
        struct position next = matcher_step(matcher, path[node->depth], node->byte);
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

static void add_plain(const struct token_trie *token_trie, uint32_t room, uint32_t *mask)
{
    const uint32_t *plain = plain_up_to(token_trie, room);
    for (int i = 0; i < token_trie->n_words; i++)
        mask[i] |= plain[i];
    for (size_t i = 0; i < token_trie->long_plain.n; i++)
        if (token_trie->lengths[token_trie->long_plain.ids[i]] <= room)
            bits_add(mask, token_trie->long_plain.ids[i]);
}

/* Tokens that lose their space are judged again, without it. */
static void strip_spaces(const struct token_trie *token_trie, struct matcher *matcher,
                         uint32_t *mask)
{
    CLEANUP(freep) uint32_t *bare = xcalloc(token_trie->n_words, sizeof *bare);
    const struct trie *trie = &token_trie->all;
    for (const struct node *top = trie->nodes; top < trie->nodes + trie->n;
         top = &trie->nodes[top->end]) {
        if (top->byte == ' ' && top->token >= 0)
            bits_add(bare, top->token);
        for (size_t way = 0; top->byte == ' ' && way < matcher->ways.n; way++)
            walk(top + 1, &trie->nodes[top->end], trie, matcher, way, bare);
    }
    for (int i = 0; i < token_trie->n_words; i++)
        mask[i] = (mask[i] & ~token_trie->stripped[i]) | (bare[i] & token_trie->stripped[i]);
}

void token_trie_fill_mask(const struct token_trie *token_trie, struct matcher *matcher, bool first,
                          uint32_t *mask)
{
    uint32_t room = 0;
    memset(mask, 0, token_trie->n_words * sizeof *mask);
    for (size_t way = 0; way < matcher->ways.n; way++) {
        const struct level *top = &matcher->ways.items[way];
        const struct rule *rule = &matcher->grammar->rules[top->rule];
        const struct trie *trie = &token_trie->all;
        if (rule->kind == RULE_STRING && top->state == QUOTED_BETWEEN) {
            room = MAX(room, rule->max - top->count);
            trie = &token_trie->closing;
        }
        walk(trie->nodes, trie->nodes + trie->n, trie, matcher, way, mask);
    }
    if (room > 0)
        add_plain(token_trie, room, mask);
    if (first && token_trie->stripped)
        strip_spaces(token_trie, matcher, mask);
}
