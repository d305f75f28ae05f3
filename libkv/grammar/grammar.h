/*
 * A context-free grammar over bytes, with built-in rules for JSON strings and numbers.
 *
 * Rules are named by their index, and may refer to each other in cycles. Left recursion is not
 * allowed: no rule may reach itself before it has matched a byte. After grammar_finish, a grammar
 * never changes.
 */
#pragma once

#include "common/base/error.h"
#include "libkv/grammar/number.h"

enum {
    GRAMMAR_DEPTH_MAX = 48,   /* of nested arrays and objects */
    GRAMMAR_STACKS_MAX = 256, /* parses that the matcher follows at once */
    GRAMMAR_RULES_MAX = 1 << 16,
    RULE_NONE = -1,
};

#define COUNT_ANY UINT32_MAX /* as a `max`: no limit */

enum rule_kind {
    RULE_ALTERNATION, /* any one of `parts`; with no parts, it matches nothing */
    RULE_SEQUENCE,    /* each of `parts` in turn */
    RULE_REPEAT,      /* `min` to `max` items with a `separator`: `parts`, the last repeating */
    RULE_AUTOMATON,   /* a path of `transitions` from node 0 to any node from `min` on */
    RULE_STRING,      /* a JSON string of `min` to `max` characters */
    RULE_NUMBER,      /* a JSON number within `numbers` */
};

/*
 * An edge of an automaton rule. From any node in [from, to], it matches `text` and then the rule
 * `then`, and leads to node `next`. Automata express sets of literals and an object's members.
 */
struct transition {
    char *text; /* [size] */
    uint32_t size, from, to, next;
    int32_t then;  /* or RULE_NONE */
    bool required; /* Every complete path takes this transition, or another with the same `then`. */
};

struct rule {
    enum rule_kind kind;
    bool nests; /* It is an array or an object, and so adds one to the depth. */
    int32_t *parts, separator;
    struct transition *transitions; /* sorted by text, once the grammar is finished */
    size_t n, capacity;             /* of `parts` or of `transitions` */
    uint32_t min, max;
    struct number_range *numbers;
    int min_depth; /* least nesting of any match; over GRAMMAR_DEPTH_MAX if there is none */
};

struct grammar {
    struct rule *rules;
    size_t n_rules, capacity;
    int32_t root;
};

struct grammar *grammar_new(void);
void grammar_free(struct grammar *grammar);
DEFINE_CLEANUP(struct grammar *, grammar_free)

/* Returns the new rule's index. Takes ownership of what the rule points to. */
int32_t grammar_add(struct grammar *grammar, struct rule rule);
void grammar_add_part(struct grammar *grammar, int32_t rule, int32_t part);

/* Copies `text`, which must not be empty. `transition` gives the other fields. */
void grammar_add_transition(struct grammar *grammar, int32_t rule, const char *text, size_t size,
                            struct transition transition);

/*
 * A rule that matches any one of the literals added to it, followed by that literal's rule `then`
 * unless that is RULE_NONE.
 */
int32_t grammar_literal_set(struct grammar *grammar);
void grammar_add_literal(struct grammar *grammar, int32_t literals, const char *text, size_t size,
                         int32_t then);

int32_t grammar_literal(struct grammar *grammar, const char *text);

/* A sequence of `open`, `rule` and `close`. Either literal may be empty. */
int32_t grammar_enclose(struct grammar *grammar, const char *open, int32_t rule, const char *close);

/* Add the rules of the items with grammar_add_part. */
int32_t grammar_repeat(struct grammar *grammar, const char *separator, uint32_t min, uint32_t max);

/* Returns -EINVAL if `root` matches nothing, and -E2BIG if a rule has too many alternatives. */
int grammar_finish(struct grammar *grammar, int32_t root, struct error *error);

/* Whether a rule that starts at `depth` can be completed within GRAMMAR_DEPTH_MAX. */
static inline bool grammar_fits(const struct grammar *grammar, int32_t rule, int depth)
{
    return rule == RULE_NONE || depth + grammar->rules[rule].min_depth <= GRAMMAR_DEPTH_MAX;
}
