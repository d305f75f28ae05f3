#include "libkv/grammar/matcher.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/grammar/quoted.h"

/* What follows a whole text. No rule reads it, so it passes through all that may end. */
enum { END_OF_TEXT = 256 };

enum { SWEEP_SLACK = 1024 };

static int32_t append(struct levels *levels, struct level level)
{
    if (levels->n == levels->capacity)
        GROW(levels->items, levels->capacity, levels->n + 1);
    levels->items[levels->n] = level;
    return (int32_t)levels->n++;
}

static void keep(struct matcher *m, struct level way)
{
    if (m->ways.n < m->n_ways_max)
        append(&m->ways, way);
}

static struct level start_of(const struct matcher *m, int32_t rule, int32_t below, int depth)
{
    return (struct level){rule, below, .depth = depth + m->grammar->rules[rule].nests};
}

static void feed(struct matcher *m, struct level level, int byte);

/* The level's rule ends before this byte. */
static void feed_below(struct matcher *m, const struct level *level, int byte)
{
    if (level->below != RULE_NONE)
        feed(m, m->arena.items[level->below], byte);
    else if (byte == END_OF_TEXT)
        keep(m, *level);
}

/* The byte starts `rule`, after which `after` goes on. */
static void feed_part(struct matcher *m, struct level after, int32_t rule, int byte)
{
    size_t n_ways = m->ways.n, n_arena = m->arena.n;
    feed(m, start_of(m, rule, append(&m->arena, after), after.depth), byte);
    if (m->ways.n == n_ways)
        m->arena.n = n_arena;
}

static void feed_repeat(struct matcher *m, const struct rule *rule, struct level level, int byte)
{
    int32_t item = rule->parts[MIN(level.count, rule->n - 1)];
    if (level.count >= rule->min && !level.state)
        feed_below(m, &level, byte);
    if (level.count == rule->max || !grammar_fits(m->grammar, item, level.depth))
        return;
    level.state = level.count > 0 && !level.state;
    level.count += !level.state;
    feed_part(m, level, level.state ? rule->separator : item, byte);
}

/* Of the level's entries, the first whose next byte is at least this. */
static uint32_t first_from(const struct rule *rule, const struct level *level, int byte)
{
    uint32_t low = level->first, high = level->end;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if ((uint8_t)rule->entries[middle].text[level->state] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void feed_entries(struct matcher *m, const struct rule *rule, struct level level, int byte)
{
    if (level.state == 0 && level.count >= rule->min)
        feed_below(m, &level, byte);
    if (level.state == 0)
        level.end = (uint32_t)rule->n;
    level.first = first_from(rule, &level, byte);
    level.end = first_from(rule, &level, byte + 1);
    level.state++;

    /* Those that end here come first. */
    for (; level.first < level.end; level.first++, m->work--) {
        const struct entry *entry = &rule->entries[level.first];
        if (level.count < entry->from || level.count > entry->to ||
            !grammar_fits(m->grammar, entry->then, level.depth))
            continue;
        if (entry->size > level.state) {
            keep(m, level);
            return;
        }
        struct level after = {level.rule, level.below, level.depth, .count = entry->next};
        keep(m, entry->then == RULE_NONE
                    ? after
                    : start_of(m, entry->then, append(&m->arena, after), level.depth));
    }
}

static void feed_string(struct matcher *m, const struct rule *rule, struct level level, int byte)
{
    if (level.state == QUOTED_END)
        feed_below(m, &level, byte);
    uint8_t next = byte == END_OF_TEXT ? QUOTED_START : quoted_next[level.state][byte];
    bool starts_character = level.state == QUOTED_BETWEEN && next != QUOTED_END;
    if (next == QUOTED_START || (starts_character && level.count == rule->max) ||
        (next == QUOTED_END && level.count < rule->min))
        return;
    level.count += starts_character && (level.count < rule->min || rule->max != COUNT_ANY);
    level.state = next;
    keep(m, level);
}

static void feed(struct matcher *m, struct level level, int byte)
{
    const struct rule *rule = &m->grammar->rules[level.rule];
    m->work--;
    switch (rule->kind) {
    case RULE_EITHER:
        for (size_t i = 0; i < rule->n; i++)
            if (grammar_fits(m->grammar, rule->parts[i], level.depth))
                feed(m, start_of(m, rule->parts[i], level.below, level.depth), byte);
        break;
    case RULE_SERIES:
        if (level.count++ == rule->n)
            feed_below(m, &level, byte);
        else
            feed_part(m, level, rule->parts[level.count - 1], byte);
        break;
    case RULE_REPEAT:
        feed_repeat(m, rule, level, byte);
        break;
    case RULE_ENTRIES:
        feed_entries(m, rule, level, byte);
        break;
    case RULE_STRING:
        feed_string(m, rule, level, byte);
        break;
    case RULE_NUMBER:
        if (number_may_end(rule->numbers, &level.number))
            feed_below(m, &level, byte);
        if (number_take(rule->numbers, &level.number, byte))
            keep(m, level);
        break;
    }
}

void matcher_init(struct matcher *matcher, const struct grammar *grammar)
{
    *matcher = (struct matcher){.grammar = grammar, .work = INT64_MAX};
    append(&matcher->ways, start_of(matcher, grammar->root, RULE_NONE, 0));
}

void matcher_destroy(struct matcher *matcher)
{
    free(matcher->ways.items);
    free(matcher->arena.items);
}

struct position matcher_branch(struct matcher *matcher, size_t way)
{
    size_t first = append(&matcher->ways, matcher->ways.items[way]);
    return (struct position){first, first + 1, matcher->arena.n};
}

struct position matcher_step(struct matcher *matcher, struct position from, int byte)
{
    matcher_rewind(matcher, from);
    matcher->n_ways_max = from.end + GRAMMAR_WAYS_MAX;
    for (size_t i = from.first; i < from.end; i++)
        feed(matcher, matcher->ways.items[i], byte);
    return (struct position){from.end, matcher->ways.n, matcher->arena.n};
}

bool matcher_is_whole(struct matcher *matcher)
{
    struct position here = matcher_position(matcher);
    struct position after = matcher_step(matcher, here, END_OF_TEXT);
    matcher_rewind(matcher, here);
    return after.first < after.end;
}

static bool are_alike(const struct matcher *m, const struct level *a, const struct level *b)
{
    for (;; a = &m->arena.items[a->below], b = &m->arena.items[b->below]) {
        if (a->rule != b->rule || a->count != b->count || a->state != b->state ||
            a->first != b->first || a->end != b->end)
            return false;
        if (a->below == b->below || a->below == RULE_NONE || b->below == RULE_NONE)
            return a->below == b->below;
    }
}

static void add_once(struct matcher *m, struct levels *ways, const struct level *way)
{
    if (ways->n == GRAMMAR_WAYS_MAX)
        return;
    m->work -= (int64_t)ways->n;
    for (size_t i = 0; i < ways->n; i++)
        if (are_alike(m, &ways->items[i], way))
            return;
    append(ways, *way);
}

/* Drops the levels that no way stands on. A level lies after the one below it. */
static void sweep(struct matcher *m)
{
    CLEANUP(freep) int32_t *places = xcalloc(m->arena.n, sizeof *places);
    struct level *levels = m->arena.items;
    for (size_t i = 0; i < m->ways.n; i++)
        for (int32_t at = m->ways.items[i].below; at != RULE_NONE; at = levels[at].below)
            places[at] = 1;
    m->n_kept = 0;
    for (size_t i = 0; i < m->arena.n; i++) {
        if (!places[i])
            continue;
        if (levels[i].below != RULE_NONE)
            levels[i].below = places[levels[i].below];
        places[i] = (int32_t)m->n_kept;
        levels[m->n_kept++] = levels[i];
    }
    m->arena.n = m->n_kept;
    for (size_t i = 0; i < m->ways.n; i++)
        if (m->ways.items[i].below != RULE_NONE)
            m->ways.items[i].below = places[m->ways.items[i].below];
}

/* Each way is read alone, as it is for a mask, so that the same ones are dropped. */
bool matcher_read(struct matcher *matcher, const char *bytes, size_t size)
{
    struct levels next = {0};
    size_t n_ways = matcher->ways.n;
    for (size_t way = 0; way < n_ways && matcher->work > 0; way++) {
        struct position at = matcher_branch(matcher, way);
        for (size_t i = 0; i < size; i++)
            at = matcher_step(matcher, at, (uint8_t)bytes[i]);
        for (size_t i = at.first; i < at.end; i++)
            add_once(matcher, &next, &matcher->ways.items[i]);
        matcher->ways.n = n_ways;
    }
    bool changed = next.n != n_ways;
    for (size_t i = 0; i < next.n && !changed; i++)
        changed = !are_alike(matcher, &next.items[i], &matcher->ways.items[i]);
    free(matcher->ways.items);
    matcher->ways = next;
    if (matcher->arena.n > 2 * matcher->n_kept + SWEEP_SLACK)
        sweep(matcher);
    return changed;
}
