#include "libkv/grammar/mask_state.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/bits.h"
#include "libkv/grammar/token_trie.h"

/* A rate limit on the matcher's work: the most that can be saved up, and what each token adds. */
struct work_budget {
    int64_t max, per_token;
};

static const struct work_budget default_budget = {64 << 20, 64 << 20},
                                limited_budget = {2 << 20, 64 << 10};

struct mask_state {
    struct work_budget budget;
    const struct token_trie *token_trie;
    struct grammar *grammar;
    struct matcher matcher;
    int n_tokens;
    size_t mask_bytes;
    uint32_t *mask;
    uint32_t *next; /* the mask being computed, to compare with `mask` */

    /* `mask` came from the grammar alone, and the matcher has not changed since. */
    bool is_current;
};

struct mask_state *mask_state_new(int n_tokens, const struct token_trie *token_trie,
                                  struct grammar *grammar)
{
    struct mask_state *state = xmalloc(sizeof *state);
    size_t size = bits_n_words(n_tokens) * sizeof *state->mask;
    *state = (struct mask_state){
        .budget = default_budget,
        .token_trie = token_trie,
        .grammar = grammar,
        .n_tokens = n_tokens,
        .mask_bytes = size,
        .mask = xcalloc(size, 1),
        .next = xcalloc(size, 1),
    };
    /* A step may sample with the mask that a failed update left, so it is never empty. */
    memset(state->mask, 0xff, size);
    if (grammar)
        matcher_init(&state->matcher, grammar);
    state->matcher.work = default_budget.max;
    return state;
}

void mask_state_limit_work(struct mask_state *state)
{
    state->budget = limited_budget;
    state->matcher.work = limited_budget.max;
}

const char *mask_state_failure(enum mask_status status)
{
    if (status == MASK_STUCK)
        return "the model has no token for a character that the reply needs";
    if (status == MASK_VIOLATED)
        return "the model wrote arguments for a strict tool that its parameters do not allow; with "
               "a tool_choice of required it cannot";
    if (status == MASK_OVER_BUDGET)
        return "the schema takes too long to enforce; give it fewer alternatives that start alike, "
               "or shorter enums";
    return NULL;
}

void mask_state_free(struct mask_state *state)
{
    if (!state)
        return;
    matcher_destroy(&state->matcher);
    grammar_free(state->grammar);
    free(state->mask);
    free(state->next);
    free(state);
}

const uint32_t *mask_state_mask(const struct mask_state *state)
{
    return state->mask;
}

void mask_state_reset(struct mask_state *state)
{
    int64_t work = state->matcher.work;
    matcher_destroy(&state->matcher);
    matcher_init(&state->matcher, state->grammar);
    state->matcher.work = MIN(work + state->budget.per_token, state->budget.max);
    state->is_current = false;
}

bool mask_state_accept(struct mask_state *state, const char *bytes, size_t size)
{
    state->is_current &= !matcher_accept(&state->matcher, bytes, size);
    return state->matcher.stacks.n > 0;
}

bool mask_state_can_wait(struct mask_state *state)
{
    /* The update asks the matcher again, and is charged for it. */
    int64_t work = state->matcher.work;
    state->matcher.work = state->budget.max;
    bool can_wait = !state->is_current && !matcher_is_complete(&state->matcher);
    state->matcher.work = work;
    return can_wait;
}

static void edit_next(struct mask_state *state, void (*edit)(uint32_t *, uint32_t),
                      const struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] >= 0 && tokens->ids[i] < state->n_tokens)
            edit(state->next, tokens->ids[i]);
}

static enum mask_status commit_mask(struct mask_state *state)
{
    if (memcmp(state->mask, state->next, state->mask_bytes) == 0)
        return MASK_UNCHANGED;
    memcpy(state->mask, state->next, state->mask_bytes);
    return MASK_CHANGED;
}

static bool allows_any(const struct mask_state *state)
{
    uint32_t any = 0;
    for (int i = 0; i < bits_n_words(state->n_tokens); i++)
        any |= state->next[i];
    return any != 0;
}

enum mask_status mask_state_update(struct mask_state *state, bool first,
                                   const struct tokens *extras, const struct tokens *ends)
{
    bool is_grammar_only = !first && extras->n == 0;
    if (state->matcher.work <= 0)
        return MASK_OVER_BUDGET;
    state->matcher.work = MIN(state->matcher.work + state->budget.per_token, state->budget.max);
    if (is_grammar_only && state->is_current)
        return MASK_UNCHANGED;
    state->is_current = is_grammar_only;
    bool is_complete = matcher_is_complete(&state->matcher);
    token_trie_fill_mask(state->token_trie, &state->matcher, first, state->next);
    if (state->matcher.work <= 0)
        return MASK_OVER_BUDGET;
    if (!allows_any(state))
        return is_complete ? MASK_DONE : MASK_STUCK;
    edit_next(state, bits_add, extras);
    if (is_complete)
        edit_next(state, bits_add, ends);
    return commit_mask(state);
}

enum mask_status mask_state_forbid(struct mask_state *state, const struct tokens *tokens)
{
    state->is_current = false;
    memset(state->next, 0xff, state->mask_bytes);
    edit_next(state, bits_remove, tokens);
    return commit_mask(state);
}
