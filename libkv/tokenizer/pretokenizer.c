/* Each step streams its segments of text to the next step, so no list of words is ever stored. */
#include "libkv/tokenizer/pretokenizer.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/byte_level.h"

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

struct pretokenizer_step {
    int (*run)(struct pretokenizer_run *run, size_t index, const struct span *text);

    struct pattern *pattern;
    enum split_behavior behavior;
    bool invert;

    char space[4];
    size_t space_size;
    enum prepend_scheme prepend;
};

/* Passes `text` to the step at `index`, or to take_word after the last step. */
static int run_step(struct pretokenizer_run *run, size_t index, const struct span *text)
{
    if (text->size == 0)
        return 0;
    if (index == run->pretokenizer->n_steps)
        return run->take_word(run, text->data, text->size);
    return run->pretokenizer->steps[index].run(run, index, text);
}

/*
 * The state of a split step. The pattern divides the text into parts: matches, and the gaps between
 * them. [start, end) is the pending segment, which the next part may still be joined to.
 */
struct split_state {
    struct pretokenizer_run *run;
    size_t index;
    const struct span *text;
    size_t start, end;
    bool was_match;
};

/* Passes the pending segment to the next step. */
static int emit_segment(struct split_state *split)
{
    struct span segment = span_slice(split->text, split->start, split->end);
    split->start = split->end;
    return run_step(split->run, split->index + 1, &segment);
}

/*
 * Handles the part that ends at `end`, by joining it to the pending segment or starting a new one.
 */
static int add_part(struct split_state *split, size_t end, bool is_match)
{
    /* Whether two parts join: [behavior][previous part is a match][this part is a match]. */
    static const bool joins[][2][2] = {
        [SPLIT_MERGED_WITH_PREVIOUS] = {{false, true}, {false, false}},
        [SPLIT_MERGED_WITH_NEXT] = {{false, false}, {true, false}},
        [SPLIT_CONTIGUOUS] = {{true, false}, {false, true}},
    };
    const struct pretokenizer_step *step = &split->run->pretokenizer->steps[split->index];
    is_match ^= step->invert;
    int r = joins[step->behavior][split->was_match][is_match] ? 0 : emit_segment(split);
    split->end = end;
    split->was_match = is_match;
    if (is_match && step->behavior == SPLIT_REMOVED)
        split->start = end;
    return r;
}

static int run_split(struct pretokenizer_run *run, size_t index, const struct span *text)
{
    const struct pattern *pattern = run->pretokenizer->steps[index].pattern;
    struct split_state split = {.run = run, .index = index, .text = text};
    struct match match = {0};
    int r;
    while ((r = pattern_next(pattern, run->scratch, text, &match, run->error)) > 0) {
        if (match.start > split.end && (r = add_part(&split, match.start, false)) < 0)
            return r;
        if ((r = add_part(&split, match.end, true)) < 0)
            return r;
    }
    if (r == 0 && split.end < text->size)
        r = add_part(&split, text->size, false);
    return r < 0 ? r : emit_segment(&split);
}

/* A buffer of `size` bytes for a step's output, valid until that step's next segment. */
static char *step_buffer(struct pretokenizer_run *run, size_t index, size_t size)
{
    struct buf *buf = &run->rewritten[index];
    if (buf->capacity < size)
        GROW(buf->data, buf->capacity, size);
    return buf->data;
}

static int run_metaspace(struct pretokenizer_run *run, size_t index, const struct span *text)
{
    const struct pretokenizer_step *step = &run->pretokenizer->steps[index];
    size_t width = step->space_size;
    bool wants_space =
        step->prepend == PREPEND_ALWAYS || (step->prepend == PREPEND_FIRST && text->at_start);
    bool has_space = text->data[0] == ' ' ||
                     (text->size >= width && memcmp(text->data, step->space, width) == 0);
    char *start = step_buffer(run, index, (text->size + 1) * width), *end = start;
    if (wants_space && !has_space)
        end = mempcpy(end, step->space, width);
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == ' ')
            end = mempcpy(end, step->space, width);
        else
            *end++ = text->data[i];
    }
    return run_step(run, index + 1, &(struct span){start, end - start, NULL, text->at_start});
}

static int run_byte_level(struct pretokenizer_run *run, size_t index, const struct span *text)
{
    char *start = step_buffer(run, index, 2 * text->size), *end = start;
    for (size_t i = 0; i < text->size; i++) {
        int32_t code = byte_level_char(text->data[i]);
        if (code >= 0x80)
            *end++ = (char)(0xc0 | code >> 6);
        *end++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
    }
    return run_step(run, index + 1, &(struct span){start, end - start, NULL, text->at_start});
}

int pretokenizer_split(struct pretokenizer_run *run, const struct span *text)
{
    if (!run->rewritten)
        run->rewritten = xcalloc(run->pretokenizer->n_steps, sizeof *run->rewritten);
    return run_step(run, 0, text);
}

void pretokenizer_run_free(struct pretokenizer_run *run)
{
    for (size_t i = 0; run->rewritten && i < run->pretokenizer->n_steps; i++)
        buf_free(&run->rewritten[i]);
    free(TAKE(run->rewritten));
}

void pretokenizer_free(struct pretokenizer *pretokenizer)
{
    for (size_t i = 0; i < pretokenizer->n_steps; i++)
        pattern_free(pretokenizer->steps[i].pattern);
    free(pretokenizer->steps);
    *pretokenizer = (struct pretokenizer){0};
}

static void add(struct pretokenizer *pretokenizer, struct pretokenizer_step step)
{
    GROW(pretokenizer->steps, pretokenizer->capacity, pretokenizer->n_steps + 1);
    pretokenizer->steps[pretokenizer->n_steps++] = step;
}

void pretokenizer_add_split(struct pretokenizer *pretokenizer, struct pattern *pattern,
                            enum split_behavior behavior, bool invert)
{
    add(pretokenizer,
        (struct pretokenizer_step){
            .run = run_split, .pattern = pattern, .behavior = behavior, .invert = invert});
}

int pretokenizer_add_regex(struct pretokenizer *pretokenizer, const char *regex,
                           enum split_behavior behavior, bool invert, struct error *error)
{
    struct pattern *pattern;
    int r = pattern_new(regex, strlen(regex), true, &pattern, error);
    if (r == 0)
        pretokenizer_add_split(pretokenizer, pattern, behavior, invert);
    return r;
}

int pretokenizer_add_metaspace(struct pretokenizer *pretokenizer, int32_t space,
                               enum prepend_scheme prepend, bool split, struct error *error)
{
    struct pretokenizer_step step = {.run = run_metaspace, .prepend = prepend};
    step.space_size = utf8_encode(space, step.space);
    add(pretokenizer, step);
    if (!split)
        return 0;
    struct pattern *pattern;
    int r = pattern_new(step.space, step.space_size, false, &pattern, error);
    if (r == 0)
        pretokenizer_add_split(pretokenizer, pattern, SPLIT_MERGED_WITH_NEXT, false);
    return r;
}

int pretokenizer_add_byte_level(struct pretokenizer *pretokenizer, enum prepend_scheme prepend,
                                bool split, struct error *error)
{
    if (pretokenizer->is_byte_level)
        return error_set(error, ENOTSUP, "a second one is not supported");
    pretokenizer->is_byte_level = true;
    int r = 0;
    if (prepend != PREPEND_NEVER)
        r = pretokenizer_add_metaspace(pretokenizer, ' ', prepend, false, error);
    if (r == 0 && split)
        r = pretokenizer_add_regex(pretokenizer, GPT2_PATTERN, SPLIT_ISOLATED, false, error);
    add(pretokenizer, (struct pretokenizer_step){.run = run_byte_level});
    return r;
}
