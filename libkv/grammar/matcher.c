#include "libkv/grammar/matcher.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/grammar/string_dfa.h"

/* A pseudo-byte after the text. No rule matches it, so it pops every frame that may end. */
enum { END_OF_TEXT = 256 };

/* The arena is garbage collected once it has doubled and grown by this many more frames. */
enum { GC_SLACK = 1024 };

static int32_t append(struct frames *frames, struct frame frame)
{
    if (frames->n == frames->capacity)
        GROW(frames->items, frames->capacity, frames->n + 1);
    frames->items[frames->n] = frame;
    return (int32_t)frames->n++;
}

static void emit_stack(struct matcher *m, struct frame stack)
{
    if (m->stacks.n < m->n_stacks_max)
        append(&m->stacks, stack);
}

static struct frame start_frame(const struct matcher *m, int32_t rule, int32_t parent, int depth)
{
    return (struct frame){rule, parent, .depth = depth + m->grammar->rules[rule].nests};
}

/* Reads `byte` on the stack whose top is `frame`, and emits each stack that results. */
static void feed(struct matcher *m, struct frame frame, int byte);

/* Ends the frame's rule, and gives the byte to the parent frame. */
static void feed_parent(struct matcher *m, const struct frame *frame, int byte)
{
    if (frame->parent != FRAME_NONE)
        feed(m, m->arena.items[frame->parent], byte);
    else if (byte == END_OF_TEXT)
        emit_stack(m, *frame);
}

/* Starts `rule` with this byte. The frame `after` resumes when that rule ends. */
static void feed_part(struct matcher *m, struct frame after, int32_t rule, int byte)
{
    size_t n_stacks = m->stacks.n, n_arena = m->arena.n;
    feed(m, start_frame(m, rule, append(&m->arena, after), after.depth), byte);
    if (m->stacks.n == n_stacks)
        m->arena.n = n_arena;
}

/* The byte may follow the repeat, or start its next separator or item. Both are tried. */
static void feed_repeat(struct matcher *m, const struct rule *rule, struct frame frame, int byte)
{
    int32_t item = rule->parts[MIN(frame.count, rule->n - 1)];
    if (frame.count >= rule->min && !frame.state)
        feed_parent(m, &frame, byte);
    if (frame.count == rule->max || !grammar_fits(m->grammar, item, frame.depth))
        return;
    frame.state = frame.count > 0 && !frame.state;
    frame.count += !frame.state;
    feed_part(m, frame, frame.state ? rule->separator : item, byte);
}

/* Binary search: the first of the frame's transitions whose next byte is at least `byte`. */
static uint32_t lower_bound(const struct rule *rule, const struct frame *frame, int byte)
{
    uint32_t low = frame->first, high = frame->end;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if ((uint8_t)rule->transitions[middle].text[frame->state] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * The transitions are sorted by text, so those that match the bytes so far form a range, as under
 * one node of a trie. Each byte narrows that range.
 */
static void feed_automaton(struct matcher *m, const struct rule *rule, struct frame frame, int byte)
{
    if (frame.state == 0 && frame.count >= rule->min)
        feed_parent(m, &frame, byte);
    if (frame.state == 0)
        frame.end = (uint32_t)rule->n;
    frame.first = lower_bound(rule, &frame, byte);
    frame.end = lower_bound(rule, &frame, byte + 1);
    frame.state++;

    /* Transitions that end at this byte sort before longer ones. */
    for (; frame.first < frame.end; frame.first++, m->work--) {
        const struct transition *transition = &rule->transitions[frame.first];
        if (frame.count < transition->from || frame.count > transition->to ||
            !grammar_fits(m->grammar, transition->then, frame.depth))
            continue;
        if (transition->size > frame.state) {
            emit_stack(m, frame);
            return;
        }
        struct frame after = {frame.rule, frame.parent, frame.depth, .count = transition->next};
        emit_stack(m,
                   transition->then == RULE_NONE
                       ? after
                       : start_frame(m, transition->then, append(&m->arena, after), frame.depth));
    }
}

static void feed_string(struct matcher *m, const struct rule *rule, struct frame frame, int byte)
{
    if (frame.state == STRING_END)
        feed_parent(m, &frame, byte);
    uint8_t next = byte == END_OF_TEXT ? STRING_START : string_dfa_next[frame.state][byte];
    bool starts_character = frame.state == STRING_BOUNDARY && next != STRING_END;
    if (next == STRING_START || (starts_character && frame.count == rule->max) ||
        (next == STRING_END && frame.count < rule->min))
        return;
    /* Count only while a limit needs it, so that the frame, and so the mask, stops changing. */
    frame.count += starts_character && (frame.count < rule->min || rule->max != COUNT_ANY);
    frame.state = next;
    emit_stack(m, frame);
}

static void feed(struct matcher *m, struct frame frame, int byte)
{
    const struct rule *rule = &m->grammar->rules[frame.rule];
    m->work--;
    switch (rule->kind) {
    case RULE_ALTERNATION:
        for (size_t i = 0; i < rule->n; i++)
            if (grammar_fits(m->grammar, rule->parts[i], frame.depth))
                feed(m, start_frame(m, rule->parts[i], frame.parent, frame.depth), byte);
        break;
    case RULE_SEQUENCE:
        if (frame.count++ == rule->n)
            feed_parent(m, &frame, byte);
        else
            feed_part(m, frame, rule->parts[frame.count - 1], byte);
        break;
    case RULE_REPEAT:
        feed_repeat(m, rule, frame, byte);
        break;
    case RULE_AUTOMATON:
        feed_automaton(m, rule, frame, byte);
        break;
    case RULE_STRING:
        feed_string(m, rule, frame, byte);
        break;
    case RULE_NUMBER:
        if (number_may_end(rule->numbers, &frame.number))
            feed_parent(m, &frame, byte);
        if (number_take(rule->numbers, &frame.number, byte))
            emit_stack(m, frame);
        break;
    }
}

void matcher_init(struct matcher *matcher, const struct grammar *grammar)
{
    *matcher = (struct matcher){.grammar = grammar, .work = INT64_MAX};
    append(&matcher->stacks, start_frame(matcher, grammar->root, FRAME_NONE, 0));
}

void matcher_destroy(struct matcher *matcher)
{
    free(matcher->stacks.items);
    free(matcher->arena.items);
}

struct stack_set matcher_branch(struct matcher *matcher, size_t stack)
{
    size_t first = append(&matcher->stacks, matcher->stacks.items[stack]);
    return (struct stack_set){first, first + 1, matcher->arena.n};
}

struct stack_set matcher_step(struct matcher *matcher, struct stack_set from, int byte)
{
    matcher_rewind(matcher, from);
    matcher->n_stacks_max = from.end + GRAMMAR_STACKS_MAX;
    for (size_t i = from.first; i < from.end; i++)
        feed(matcher, matcher->stacks.items[i], byte);
    return (struct stack_set){from.end, matcher->stacks.n, matcher->arena.n};
}

bool matcher_is_complete(struct matcher *matcher)
{
    struct stack_set here = matcher_stacks(matcher);
    struct stack_set after = matcher_step(matcher, here, END_OF_TEXT);
    matcher_rewind(matcher, here);
    return after.first < after.end;
}

static bool stacks_equal(const struct matcher *m, const struct frame *a, const struct frame *b)
{
    for (;; a = &m->arena.items[a->parent], b = &m->arena.items[b->parent]) {
        if (a->rule != b->rule || a->count != b->count || a->state != b->state ||
            a->first != b->first || a->end != b->end)
            return false;
        if (a->parent == b->parent || a->parent == FRAME_NONE || b->parent == FRAME_NONE)
            return a->parent == b->parent;
    }
}

static void add_unique(struct matcher *m, struct frames *stacks, const struct frame *stack)
{
    if (stacks->n == GRAMMAR_STACKS_MAX)
        return;
    m->work -= (int64_t)stacks->n;
    for (size_t i = 0; i < stacks->n; i++)
        if (stacks_equal(m, &stacks->items[i], stack))
            return;
    append(stacks, *stack);
}

/* Marks the arena's reachable frames and compacts them. A parent always precedes its children. */
static void collect_garbage(struct matcher *m)
{
    CLEANUP(freep) int32_t *new_indices = xcalloc(m->arena.n, sizeof *new_indices);
    struct frame *frames = m->arena.items;
    for (size_t i = 0; i < m->stacks.n; i++)
        for (int32_t at = m->stacks.items[i].parent; at != FRAME_NONE; at = frames[at].parent)
            new_indices[at] = 1;
    m->n_kept = 0;
    for (size_t i = 0; i < m->arena.n; i++) {
        if (!new_indices[i])
            continue;
        if (frames[i].parent != FRAME_NONE)
            frames[i].parent = new_indices[frames[i].parent];
        new_indices[i] = (int32_t)m->n_kept;
        frames[m->n_kept++] = frames[i];
    }
    m->arena.n = m->n_kept;
    for (size_t i = 0; i < m->stacks.n; i++)
        if (m->stacks.items[i].parent != FRAME_NONE)
            m->stacks.items[i].parent = new_indices[m->stacks.items[i].parent];
}

/*
 * Each stack is advanced alone, as token_trie_fill_mask does, so that the limit on stacks drops the
 * same parses in both.
 */
bool matcher_accept(struct matcher *matcher, const char *bytes, size_t size)
{
    struct frames next = {0};
    size_t n_stacks = matcher->stacks.n;
    for (size_t stack = 0; stack < n_stacks && matcher->work > 0; stack++) {
        struct stack_set at = matcher_branch(matcher, stack);
        for (size_t i = 0; i < size; i++)
            at = matcher_step(matcher, at, (uint8_t)bytes[i]);
        for (size_t i = at.first; i < at.end; i++)
            add_unique(matcher, &next, &matcher->stacks.items[i]);
        matcher->stacks.n = n_stacks;
    }
    bool changed = next.n != n_stacks;
    for (size_t i = 0; i < next.n && !changed; i++)
        changed = !stacks_equal(matcher, &next.items[i], &matcher->stacks.items[i]);
    free(matcher->stacks.items);
    matcher->stacks = next;
    if (matcher->arena.n > 2 * matcher->n_kept + GC_SLACK)
        collect_garbage(matcher);
    return changed;
}
