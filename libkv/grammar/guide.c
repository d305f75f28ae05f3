#include "grammar/guide.h"

#include <string.h>

#include "base/alloc.h"
#include "base/bits.h"
#include "grammar/lexicon.h"

/* In the matcher's work: what may be saved up, and what each token adds to that. */
struct ration {
    int64_t most, per_token;
};

static const struct ration generous = {64 << 20, 64 << 20}, strict = {2 << 20, 64 << 10};

struct guide {
    struct ration ration;
    const struct lexicon *lexicon;
    struct grammar *grammar;
    struct matcher matcher;
    int n_tokens;
    size_t mask_bytes;
    uint32_t *mask, *next;
    bool is_current; /* The mask is the grammar's alone, and the matcher has not moved since. */
};

struct guide *guide_new(int n_tokens, const struct lexicon *lexicon, struct grammar *grammar)
{
    struct guide *guide = xmalloc(sizeof *guide);
    size_t size = bits_n_words(n_tokens) * sizeof *guide->mask;
    *guide = (struct guide){generous,
                            lexicon,
                            grammar,
                            .n_tokens = n_tokens,
                            .mask_bytes = size,
                            .mask = xcalloc(size, 1),
                            .next = xcalloc(size, 1)};
    if (grammar)
        matcher_init(&guide->matcher, grammar);
    guide->matcher.work = generous.most;
    return guide;
}

void guide_ration(struct guide *guide)
{
    guide->ration = strict;
    guide->matcher.work = strict.most;
}

const char *guide_failure(enum guide_outlook outlook)
{
    if (outlook == GUIDE_STUCK)
        return "the model has no token for a character that the reply needs";
    if (outlook == GUIDE_BROKEN)
        return "the model wrote arguments for a strict tool that its parameters do not allow; with "
               "a tool_choice of required it cannot";
    if (outlook == GUIDE_SPENT)
        return "the schema takes too long to enforce; give it fewer alternatives that start alike, "
               "or shorter enums";
    return NULL;
}

void guide_free(struct guide *guide)
{
    if (!guide)
        return;
    matcher_destroy(&guide->matcher);
    grammar_free(guide->grammar);
    free(guide->mask);
    free(guide->next);
    free(guide);
}

const uint32_t *guide_mask(const struct guide *guide)
{
    return guide->mask;
}

void guide_restart(struct guide *guide)
{
    int64_t work = guide->matcher.work;
    matcher_destroy(&guide->matcher);
    matcher_init(&guide->matcher, guide->grammar);
    guide->matcher.work = MIN(work + guide->ration.per_token, guide->ration.most);
    guide->is_current = false;
}

bool guide_read(struct guide *guide, const char *bytes, size_t size)
{
    guide->is_current &= !matcher_read(&guide->matcher, bytes, size);
    return guide->matcher.ways.n > 0;
}

static void change(struct guide *guide, void (*edit)(uint32_t *, uint32_t),
                   const struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] >= 0 && tokens->ids[i] < guide->n_tokens)
            edit(guide->next, tokens->ids[i]);
}

static enum guide_outlook settle(struct guide *guide)
{
    if (memcmp(guide->mask, guide->next, guide->mask_bytes) == 0)
        return GUIDE_STEADY;
    memcpy(guide->mask, guide->next, guide->mask_bytes);
    return GUIDE_MOVED;
}

static bool allows_any(const struct guide *guide)
{
    uint32_t any = 0;
    for (int i = 0; i < bits_n_words(guide->n_tokens); i++)
        any |= guide->next[i];
    return any != 0;
}

enum guide_outlook guide_follow(struct guide *guide, bool first, const struct tokens *extras,
                                const struct tokens *ends)
{
    bool is_plain = !first && extras->n == 0;
    if (guide->matcher.work <= 0)
        return GUIDE_SPENT;
    guide->matcher.work = MIN(guide->matcher.work + guide->ration.per_token, guide->ration.most);
    if (is_plain && guide->is_current)
        return GUIDE_STEADY;
    guide->is_current = is_plain;
    bool is_whole = matcher_is_whole(&guide->matcher);
    lexicon_fill_mask(guide->lexicon, &guide->matcher, first, guide->next);
    if (guide->matcher.work <= 0)
        return GUIDE_SPENT;
    if (!allows_any(guide))
        return is_whole ? GUIDE_DONE : GUIDE_STUCK;
    change(guide, bits_add, extras);
    if (is_whole)
        change(guide, bits_add, ends);
    return settle(guide);
}

enum guide_outlook guide_forbid(struct guide *guide, const struct tokens *tokens)
{
    guide->is_current = false;
    memset(guide->next, 0xff, guide->mask_bytes);
    change(guide, bits_remove, tokens);
    return settle(guide);
}
