#include "libkv/grammar/grammar.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

enum { TOO_HIGH = GRAMMAR_DEPTH_MAX + 1 };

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
        for (size_t j = 0; rule->entries && j < rule->n; j++)
            free(rule->entries[j].text);
        free(rule->entries);
        free(rule->parts);
        number_range_free(rule->numbers);
    }
    free(grammar->rules);
    free(grammar);
}

int32_t grammar_add(struct grammar *grammar, struct rule rule)
{
    rule.height = TOO_HIGH;
    GROW(grammar->rules, grammar->capacity, grammar->n_rules + 1)[grammar->n_rules] = rule;
    return (int32_t)grammar->n_rules++;
}

void grammar_add_part(struct grammar *grammar, int32_t rule, int32_t part)
{
    struct rule *own = &grammar->rules[rule];
    GROW(own->parts, own->capacity, own->n + 1);
    own->parts[own->n++] = part;
}

void grammar_add_entry(struct grammar *grammar, int32_t rule, const char *text, size_t size,
                       struct entry entry)
{
    struct rule *own = &grammar->rules[rule];
    entry.text = xmemdup(text, size);
    entry.size = (uint32_t)size;
    GROW(own->entries, own->capacity, own->n + 1);
    own->entries[own->n++] = entry;
}

int32_t grammar_menu(struct grammar *grammar)
{
    return grammar_add(grammar, (struct rule){RULE_ENTRIES, .min = 1});
}

void grammar_offer(struct grammar *grammar, int32_t menu, const char *text, size_t size,
                   int32_t then)
{
    grammar_add_entry(grammar, menu, text, size, (struct entry){.next = 1, .then = then});
}

int32_t grammar_text(struct grammar *grammar, const char *text)
{
    int32_t menu = grammar_menu(grammar);
    grammar_offer(grammar, menu, text, strlen(text), RULE_NONE);
    return menu;
}

int32_t grammar_enclose(struct grammar *grammar, const char *open, int32_t rule, const char *close)
{
    int32_t series = grammar_add(grammar, (struct rule){.kind = RULE_SERIES});
    if (*open)
        grammar_add_part(grammar, series, grammar_text(grammar, open));
    grammar_add_part(grammar, series, rule);
    if (*close)
        grammar_add_part(grammar, series, grammar_text(grammar, close));
    return series;
}

int32_t grammar_repeat(struct grammar *grammar, const char *separator, uint32_t min, uint32_t max)
{
    return grammar_add(grammar,
                       (struct rule){RULE_REPEAT, .separator = grammar_text(grammar, separator),
                                     .min = min, .max = max});
}

static int height_at(const struct grammar *grammar, int32_t rule)
{
    return rule == RULE_NONE ? 0 : grammar->rules[rule].height;
}

static int highest(const struct grammar *grammar, const int32_t *parts, size_t n)
{
    int height = 0;
    for (size_t i = 0; i < n; i++)
        height = MAX(height, height_at(grammar, parts[i]));
    return height;
}

static int height_of_walk(const struct grammar *grammar, const struct rule *rule)
{
    int least = rule->min ? TOO_HIGH : 0, required = 0;
    for (size_t i = 0; rule->entries && i < rule->n; i++) {
        int height = height_at(grammar, rule->entries[i].then);
        least = MIN(least, height);
        required = rule->entries[i].required ? MAX(required, height) : required;
    }
    return MAX(least, required);
}

static int height_within(const struct grammar *grammar, const struct rule *rule)
{
    int least = TOO_HIGH;
    switch (rule->kind) {
    case RULE_EITHER:
        for (size_t i = 0; i < rule->n; i++)
            least = MIN(least, height_at(grammar, rule->parts[i]));
        break;
    case RULE_SERIES:
        return highest(grammar, rule->parts, rule->n);
    case RULE_REPEAT:
        return rule->min > rule->max ? TOO_HIGH
                                     : highest(grammar, rule->parts, MIN(rule->n, rule->min));
    case RULE_ENTRIES:
        return height_of_walk(grammar, rule);
    case RULE_STRING:
        return rule->min > rule->max ? TOO_HIGH : 0;
    case RULE_NUMBER:
        return rule->numbers ? 0 : TOO_HIGH;
    }
    return least;
}

/* Heights only fall. Both directions, since some rules are added before their parts. */
static bool lower_heights(struct grammar *grammar, bool backwards)
{
    bool changed = false;
    for (size_t i = 0; i < grammar->n_rules; i++) {
        struct rule *rule = &grammar->rules[backwards ? grammar->n_rules - 1 - i : i];
        int height = rule->height ? height_within(grammar, rule) + rule->nests : 0;
        changed |= height < rule->height;
        rule->height = MIN(rule->height, height);
    }
    return changed;
}

/* Takes one from *n_left for each alternative that a first byte would be tried on. */
static void count_ways(const struct grammar *grammar, const struct rule *rule, int *n_left)
{
    for (size_t i = 0; rule->kind == RULE_EITHER && i < rule->n && *n_left >= 0; i++) {
        *n_left -= i > 0;
        count_ways(grammar, &grammar->rules[rule->parts[i]], n_left);
    }
}

static int by_text(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return memcmp(a->text, b->text, MIN(a->size, b->size))
               ?: (a->size > b->size) - (a->size < b->size);
}

int grammar_finish(struct grammar *grammar, int32_t root, struct error *error)
{
    grammar->root = root;
    for (size_t i = 0; i < grammar->n_rules; i++) {
        struct rule *rule = &grammar->rules[i];
        int n_left = GRAMMAR_WAYS_MAX - 1;
        count_ways(grammar, rule, &n_left);
        if (n_left < 0)
            return error_set(error, E2BIG, "anyOf gives one value over %d alternatives",
                             GRAMMAR_WAYS_MAX);
        if (rule->entries)
            qsort(rule->entries, rule->n, sizeof *rule->entries, by_text);
    }
    for (bool backwards = true; lower_heights(grammar, backwards);)
        backwards = !backwards;
    if (!grammar_fits(grammar, root, 0))
        return error_set(error, EINVAL, "no value that nests at most %d deep satisfies it",
                         GRAMMAR_DEPTH_MAX);
    return 0;
}
