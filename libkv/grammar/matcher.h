/*
 * The grammar matcher: a nondeterministic pushdown automaton that reads one byte at a time, and
 * follows every possible parse at once.
 *
 * Each parse is a stack of frames, one for each rule in progress. Only the top frame is stored by
 * value. Lower frames are immutable and live in an arena, where stacks share them. Trying some
 * bytes and going back therefore only resets two lengths, which is what makes it cheap to walk a
 * whole vocabulary (token_trie.h). A finite automaton would be faster still, but cannot express
 * recursive schemas.
 *
 * Every stack can be continued to a complete text. Stacks beyond GRAMMAR_STACKS_MAX are dropped,
 * which may reject a valid text but never accepts an invalid one.
 */
#pragma once

#include "libkv/grammar/grammar.h"

enum { FRAME_NONE = -1 };

/* A rule in progress. It has no padding, and fields that its kind of rule ignores are zero. */
struct frame {
    int32_t rule;
    int32_t parent; /* the index of the next frame down, in the arena; or FRAME_NONE */
    int32_t depth;  /* of nested arrays and objects */
    union {
        struct {
            uint32_t count; /* parts, items or characters so far; in an automaton, the node */

            /*
             * In a string, the DFA's state. In an automaton, the bytes matched of a transition. In
             * a repeat, 1 after a separator.
             */
            uint32_t state;
            uint32_t first, end; /* in an automaton, the transitions that match so far */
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
    struct frames stacks; /* the top frame of each stack */
    struct frames arena;  /* all the lower frames */
    int64_t work;         /* the budget left; a unit takes some nanoseconds */
    size_t n_stacks_max;  /* the limit on stacks.n during a step */
    size_t n_kept;        /* frames that survived the last garbage collection */
};

/* A range of `matcher.stacks`, and the arena's length when those stacks were made. */
struct stack_set {
    size_t first, end, n_arena;
};

void matcher_init(struct matcher *matcher, const struct grammar *grammar);
void matcher_destroy(struct matcher *matcher);

/*
 * Consumes `bytes` permanently. If no stack is left, the text does not match. Returns whether the
 * stacks changed; inside a string with no length limit they do not.
 */
bool matcher_accept(struct matcher *matcher, const char *bytes, size_t size);

bool matcher_is_complete(struct matcher *matcher);

/* The rest is for trying bytes without consuming them. */

static inline struct stack_set matcher_stacks(const struct matcher *matcher)
{
    return (struct stack_set){0, matcher->stacks.n, matcher->arena.n};
}

/* Discards every stack and frame that was made after `position`. */
static inline void matcher_rewind(struct matcher *matcher, struct stack_set position)
{
    matcher->stacks.n = position.end;
    matcher->arena.n = position.n_arena;
}

/* Appends a copy of one stack, so that it can be advanced alone. */
struct stack_set matcher_branch(struct matcher *matcher, size_t stack);

/* Rewinds to `from`, and appends the stacks that result from reading `byte`. */
struct stack_set matcher_step(struct matcher *matcher, struct stack_set from, int byte);
