#include "libkv/grammar/mask_state.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "libkv/grammar/token_trie.h"

/* In the matcher's work: what may be saved up, and what each token adds to that. */
struct ration {
    int64_t most, per_token;
};

static const struct ration generous = {64 << 20, 64 << 20}, strict = {2 << 20, 64 << 10};

struct mask_state {
    struct ration ration;
    const struct token_trie *token_trie;
    struct grammar *grammar;
    struct matcher matcher;
    int n_tokens;
    size_t mask_bytes;
    uint32_t *mask, *next;
    bool is_current; /* The mask is the grammar's alone, and the matcher has not moved since. */
};

struct mask_state *mask_state_new(int n_tokens, const struct token_trie *token_trie,
                                  struct grammar *grammar)
{
    struct mask_state *mask_state = xmalloc(sizeof *mask_state);
    size_t size = bits_n_words(n_tokens) * sizeof *mask_state->mask;
    *mask_state = (struct mask_state){generous,
                                      token_trie,
                                      grammar,
                                      .n_tokens = n_tokens,
                                      .mask_bytes = size,
                                      .mask = xcalloc(size, 1),
                                      .next = xcalloc(size, 1)};
    if (grammar)
        matcher_init(&mask_state->matcher, grammar);
    mask_state->matcher.work = generous.most;
    return mask_state;
}

void mask_state_ration(struct mask_state *mask_state)
{
    mask_state->ration = strict;
    mask_state->matcher.work = strict.most;
}

const char *mask_state_failure(enum mask_state_outlook outlook)
{
    if (outlook == MASK_STUCK)
        return "the model has no token for a character that the reply needs";
    if (outlook == MASK_BROKEN)
        return "the model wrote arguments for a strict tool that its parameters do not allow; with "
               "a tool_choice of required it cannot";
    if (outlook == MASK_SPENT)
        return "the schema takes too long to enforce; give it fewer alternatives that start alike, "
               "or shorter enums";
    return NULL;
}

void mask_state_free(struct mask_state *mask_state)
{
    if (!mask_state)
        return;
    matcher_destroy(&mask_state->matcher);
    grammar_free(mask_state->grammar);
    free(mask_state->mask);
    free(mask_state->next);
    free(mask_state);
}

const uint32_t *mask_state_mask(const struct mask_state *mask_state)
{
    return mask_state->mask;
}

void mask_state_restart(struct mask_state *mask_state)
{
    int64_t work = mask_state->matcher.work;
    matcher_destroy(&mask_state->matcher);
    matcher_init(&mask_state->matcher, mask_state->grammar);
    mask_state->matcher.work = MIN(work + mask_state->ration.per_token, mask_state->ration.most);
    mask_state->is_current = false;
}

bool mask_state_read(struct mask_state *mask_state, const char *bytes, size_t size)
{
    mask_state->is_current &= !matcher_read(&mask_state->matcher, bytes, size);
    return mask_state->matcher.ways.n > 0;
}

static void change(struct mask_state *mask_state, void (*edit)(uint32_t *, uint32_t),
                   const struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] >= 0 && tokens->ids[i] < mask_state->n_tokens)
            edit(mask_state->next, tokens->ids[i]);
}

static enum mask_state_outlook settle(struct mask_state *mask_state)
{
    if (memcmp(mask_state->mask, mask_state->next, mask_state->mask_bytes) == 0)
        return MASK_STEADY;
    memcpy(mask_state->mask, mask_state->next, mask_state->mask_bytes);
    return MASK_MOVED;
}

static bool allows_any(const struct mask_state *mask_state)
{
    uint32_t any = 0;
    for (int i = 0; i < bits_n_words(mask_state->n_tokens); i++)
        any |= mask_state->next[i];
    return any != 0;
}

enum mask_state_outlook mask_state_follow(struct mask_state *mask_state, bool first,
                                          const struct tokens *extras, const struct tokens *ends)
{
    bool is_plain = !first && extras->n == 0;
    if (mask_state->matcher.work <= 0)
        return MASK_SPENT;
    mask_state->matcher.work =
        MIN(mask_state->matcher.work + mask_state->ration.per_token, mask_state->ration.most);
    if (is_plain && mask_state->is_current)
        return MASK_STEADY;
    mask_state->is_current = is_plain;
    bool is_whole = matcher_is_whole(&mask_state->matcher);
    token_trie_fill_mask(mask_state->token_trie, &mask_state->matcher, first, mask_state->next);
    if (mask_state->matcher.work <= 0)
        return MASK_SPENT;
    if (!allows_any(mask_state))
        return is_whole ? MASK_DONE : MASK_STUCK;
    change(mask_state, bits_add, extras);
    if (is_whole)
        change(mask_state, bits_add, ends);
    return settle(mask_state);
}

enum mask_state_outlook mask_state_forbid(struct mask_state *mask_state,
                                          const struct tokens *tokens)
{
    mask_state->is_current = false;
    memset(mask_state->next, 0xff, mask_state->mask_bytes);
    change(mask_state, bits_remove, tokens);
    return settle(mask_state);
}
