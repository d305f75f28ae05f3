/*
 * A set of texts, as rules over bytes that may refer to each other in cycles.
 *
 * No rule may reach itself before it has read a byte. Rules are named by their index. Once
 * finished, a grammar never changes.
 */
#pragma once

#include "common/base/error.h"
#include "libkv/grammar/number.h"

enum {
    GRAMMAR_DEPTH_MAX = 48,   /* of the rules that nest, in any text */
    GRAMMAR_STACKS_MAX = 256, /* in which a text is read at once */
    GRAMMAR_RULES_MAX = 1 << 16,
    RULE_NONE = -1,
};

#define COUNT_ANY UINT32_MAX

enum rule_kind {
    RULE_ALTERNATION, /* one of `parts`; with none, no text at all */
    RULE_SEQUENCE,    /* each of `parts` in turn */
    RULE_REPEAT,      /* `min` to `max` items: `parts` in turn, and then the last again and again */
    RULE_AUTOMATON,   /* a walk over `entries`, from place 0 to any place from `min` on */
    RULE_STRING,      /* a JSON string of `min` to `max` characters */
    RULE_NUMBER,
};

/* At the places `from` to `to`, a text and maybe a rule after it lead to the place `next`. */
struct transition {
    char *text;
    uint32_t size, from, to, next;
    int32_t then;
    bool required; /* Every walk takes it, or a twin with the same rule. */
};

struct rule {
    enum rule_kind kind;
    bool nests;
    int32_t *parts, separator;
    struct transition *transitions; /* sorted, when the grammar is finished */
    size_t n, capacity;             /* of either */
    uint32_t min, max;
    struct number_range *numbers;
    int min_depth; /* the least depth that a text of it needs; over the limit if it has none */
};

struct grammar {
    struct rule *rules;
    size_t n_rules, capacity;
    int32_t root;
};

struct grammar *grammar_new(void);
void grammar_free(struct grammar *grammar);
DEFINE_CLEANUP(struct grammar *, grammar_free)

/* Takes over what the rule points to. */
int32_t grammar_add(struct grammar *grammar, struct rule rule);
void grammar_add_part(struct grammar *grammar, int32_t rule, int32_t part);

/* Copies the text, which is not empty. `entry` has the rest. */
void grammar_add_transition(struct grammar *grammar, int32_t rule, const char *text, size_t size,
                            struct transition transition);

/* A rule for any one of the texts that are then added to it, each with a rule after it or none. */
int32_t grammar_literal_set(struct grammar *grammar);
void grammar_add_literal(struct grammar *grammar, int32_t literals, const char *text, size_t size,
                         int32_t then);

int32_t grammar_literal(struct grammar *grammar, const char *text);

/* `rule` between two texts, of which either may be empty. */
int32_t grammar_enclose(struct grammar *grammar, const char *open, int32_t rule, const char *close);

/* Its items are added as parts. */
int32_t grammar_repeat(struct grammar *grammar, const char *separator, uint32_t min, uint32_t max);

/* -EINVAL if `root` has no text, and -E2BIG if a rule has too many alternatives. */
int grammar_finish(struct grammar *grammar, int32_t root, struct error *error);

/* Whether a rule has a text that can stand at this depth. */
static inline bool grammar_fits(const struct grammar *grammar, int32_t rule, int depth)
{
    return rule == RULE_NONE || depth + grammar->rules[rule].min_depth <= GRAMMAR_DEPTH_MAX;
}

/* Old names. */
#define RULE_EITHER RULE_ALTERNATION
#define RULE_SERIES RULE_SEQUENCE
#define grammar_menu grammar_literal_set
#define grammar_offer grammar_add_literal
#define grammar_text grammar_literal
