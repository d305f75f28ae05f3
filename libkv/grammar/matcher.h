/*
 * Reads a text against a grammar, in all the ways that it can be read at once.
 *
 * A way is a stack of levels. Its top is held by value, and the rest lie in an arena and never
 * change, so trying some bytes and going back costs nothing but two counts. No way is a dead end:
 * each can be read on to a whole text. Ways beyond GRAMMAR_WAYS_MAX are dropped, which can only
 * rule out texts of the grammar, never admit others.
 */
#pragma once

#include "libkv/grammar/grammar.h"

/* It has no padding, and what its kind does not use is zero. */
struct frame {
    int32_t rule, parent; /* The second is in the arena, or is RULE_NONE. */
    int32_t depth;
    union {
        struct {
            uint32_t count;      /* of parts, items or characters; or the place among entries */
            uint32_t state;      /* of a string; the bytes read of an entry; 1 after a separator */
            uint32_t first, end; /* the entries that start with those bytes */
        };
        struct number_state number;
    };
};

struct frames {
    struct frame *items;
    size_t n, capacity;
};

struct matcher {
    const struct grammar *grammar;
    struct frames stacks, arena;
    int64_t work;        /* It counts down, in steps of some nanoseconds. */
    size_t n_stacks_max; /* during a step */
    size_t n_kept;       /* of the arena, when it was last swept */
};

/* Some ways, with the size that the arena had when they were made. */
struct stack_set {
    size_t first, end, n_arena;
};

void matcher_init(struct matcher *matcher, const struct grammar *grammar);
void matcher_destroy(struct matcher *matcher);

/*
 * Reads on for good. With no way left, the text is not the grammar's. Returns whether the ways have
 * changed, which in a string without limits they do not.
 */
bool matcher_accept(struct matcher *matcher, const char *bytes, size_t size);

bool matcher_is_complete(struct matcher *matcher);

/* For trying bytes. */

static inline struct stack_set matcher_stacks(const struct matcher *matcher)
{
    return (struct stack_set){0, matcher->stacks.n, matcher->arena.n};
}

/* Forgets all that was made after `position`. */
static inline void matcher_rewind(struct matcher *matcher, struct stack_set position)
{
    matcher->stacks.n = position.end;
    matcher->arena.n = position.n_arena;
}

/* Appends a copy of one way, to be read on alone. */
struct stack_set matcher_branch(struct matcher *matcher, size_t stack);

/* Rewinds to `from`, and appends the ways that this byte leads to. */
struct stack_set matcher_step(struct matcher *matcher, struct stack_set from, int byte);
