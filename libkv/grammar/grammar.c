#include "libkv/grammar/grammar.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

enum { TOO_DEEP = GRAMMAR_DEPTH_MAX + 1 };

struct grammar *grammar_new(void)
{
    return xcalloc(1, sizeof(struct grammar));
}

void grammar_free(struct grammar *grammar)
{
    if (!grammar)
        return;
    for (size_t i = 0; i < grammar->n_rules; i++) {
        struct rule *rule = &grammar->rules[i];
        for (size_t j = 0; rule->transitions && j < rule->n; j++)
            free(rule->transitions[j].text);
        free(rule->transitions);
        free(rule->parts);
        number_range_free(rule->numbers);
    }
    free(grammar->rules);
    free(grammar);
}

int32_t grammar_add(struct grammar *grammar, struct rule rule)
{
    rule.min_depth = TOO_DEEP;
    GROW(grammar->rules, grammar->capacity, grammar->n_rules + 1)[grammar->n_rules] = rule;
    return (int32_t)grammar->n_rules++;
}

void grammar_add_part(struct grammar *grammar, int32_t rule, int32_t part)
{
    struct rule *own = &grammar->rules[rule];
    GROW(own->parts, own->capacity, own->n + 1);
    own->parts[own->n++] = part;
}

void grammar_add_transition(struct grammar *grammar, int32_t rule, const char *text, size_t size,
                            struct transition transition)
{
    struct rule *own = &grammar->rules[rule];
    transition.text = xmemdup(text, size);
    transition.size = (uint32_t)size;
    GROW(own->transitions, own->capacity, own->n + 1);
    own->transitions[own->n++] = transition;
}

int32_t grammar_literal_set(struct grammar *grammar)
{
    return grammar_add(grammar, (struct rule){RULE_AUTOMATON, .min = 1});
}

void grammar_add_literal(struct grammar *grammar, int32_t literals, const char *text, size_t size,
                         int32_t then)
{
    grammar_add_transition(grammar, literals, text, size,
                           (struct transition){.next = 1, .then = then});
}

int32_t grammar_literal(struct grammar *grammar, const char *text)
{
    int32_t literals = grammar_literal_set(grammar);
    grammar_add_literal(grammar, literals, text, strlen(text), RULE_NONE);
    return literals;
}

int32_t grammar_enclose(struct grammar *grammar, const char *open, int32_t rule, const char *close)
{
    int32_t sequence = grammar_add(grammar, (struct rule){.kind = RULE_SEQUENCE});
    if (*open)
        grammar_add_part(grammar, sequence, grammar_literal(grammar, open));
    grammar_add_part(grammar, sequence, rule);
    if (*close)
        grammar_add_part(grammar, sequence, grammar_literal(grammar, close));
    return sequence;
}

int32_t grammar_repeat(struct grammar *grammar, const char *separator, uint32_t min, uint32_t max)
{
    return grammar_add(grammar,
                       (struct rule){RULE_REPEAT, .separator = grammar_literal(grammar, separator),
                                     .min = min, .max = max});
}

static int min_depth_of(const struct grammar *grammar, int32_t rule)
{
    return rule == RULE_NONE ? 0 : grammar->rules[rule].min_depth;
}

static int max_min_depth(const struct grammar *grammar, const int32_t *parts, size_t n)
{
    int min_depth = 0;
    for (size_t i = 0; i < n; i++)
        min_depth = MAX(min_depth, min_depth_of(grammar, parts[i]));
    return min_depth;
}

static int min_depth_of_automaton(const struct grammar *grammar, const struct rule *rule)
{
    int least = rule->min ? TOO_DEEP : 0, required = 0;
    for (size_t i = 0; rule->transitions && i < rule->n; i++) {
        int min_depth = min_depth_of(grammar, rule->transitions[i].then);
        least = MIN(least, min_depth);
        required = rule->transitions[i].required ? MAX(required, min_depth) : required;
    }
    return MAX(least, required);
}

static int min_depth_inside(const struct grammar *grammar, const struct rule *rule)
{
    int least = TOO_DEEP;
    switch (rule->kind) {
    case RULE_ALTERNATION:
        for (size_t i = 0; i < rule->n; i++)
            least = MIN(least, min_depth_of(grammar, rule->parts[i]));
        break;
    case RULE_SEQUENCE:
        return max_min_depth(grammar, rule->parts, rule->n);
    case RULE_REPEAT:
        return rule->min > rule->max ? TOO_DEEP
                                     : max_min_depth(grammar, rule->parts, MIN(rule->n, rule->min));
    case RULE_AUTOMATON:
        return min_depth_of_automaton(grammar, rule);
    case RULE_STRING:
        return rule->min > rule->max ? TOO_DEEP : 0;
    case RULE_NUMBER:
        return rule->numbers ? 0 : TOO_DEEP;
    }
    return least;
}

/*
 * One pass of a fixed-point iteration that finds each rule's `min_depth`. The matcher enters only
 * the rules that can be completed within the depth limit, so a reply never reaches a dead end.
 * Depths only fall. Passes alternate in direction, because some rules are added before their parts
 * and some after.
 */
static bool relax_min_depths(struct grammar *grammar, bool backwards)
{
    bool changed = false;
    for (size_t i = 0; i < grammar->n_rules; i++) {
        struct rule *rule = &grammar->rules[backwards ? grammar->n_rules - 1 - i : i];
        int min_depth = rule->min_depth ? min_depth_inside(grammar, rule) + rule->nests : 0;
        changed |= min_depth < rule->min_depth;
        rule->min_depth = MIN(rule->min_depth, min_depth);
    }
    return changed;
}

/* Subtracts from *n_left the stacks that nested alternations would add for one byte. */
static void count_alternatives(const struct grammar *grammar, const struct rule *rule, int *n_left)
{
    for (size_t i = 0; rule->kind == RULE_ALTERNATION && i < rule->n && *n_left >= 0; i++) {
        *n_left -= i > 0;
        count_alternatives(grammar, &grammar->rules[rule->parts[i]], n_left);
    }
}

static int by_text(const void *left, const void *right)
{
    const struct transition *a = left, *b = right;
    return memcmp(a->text, b->text, MIN(a->size, b->size))
               ?: (a->size > b->size) - (a->size < b->size);
}

int grammar_finish(struct grammar *grammar, int32_t root, struct error *error)
{
    grammar->root = root;
    for (size_t i = 0; i < grammar->n_rules; i++) {
        struct rule *rule = &grammar->rules[i];
        int n_left = GRAMMAR_STACKS_MAX - 1;
        count_alternatives(grammar, rule, &n_left);
        if (n_left < 0)
            return error_set(error, E2BIG, "anyOf gives one value over %d alternatives",
                             GRAMMAR_STACKS_MAX);
        if (rule->transitions)
            qsort(rule->transitions, rule->n, sizeof *rule->transitions, by_text);
    }
    for (bool backwards = true; relax_min_depths(grammar, backwards);)
        backwards = !backwards;
    if (!grammar_fits(grammar, root, 0))
        return error_set(error, EINVAL, "no value that nests at most %d deep satisfies it",
                         GRAMMAR_DEPTH_MAX);
    return 0;
}
