/* Each step hands its pieces to the next as it finds them, so no list of words is ever held. */
#include "libkv/tokenizer/splitter.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/alphabet.h"

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

struct splitter_step {
    int (*run)(struct splitter_run *run, size_t index, const struct span *text);

    struct pattern *pattern;
    enum splitter_behavior behavior;
    bool invert;

    char space[4];
    size_t space_size;
    enum splitter_prepend prepend;
};

/* Gives `text` to the step at `index`, or past the last, to the caller. */
static int pass(struct splitter_run *run, size_t index, const struct span *text)
{
    if (text->size == 0)
        return 0;
    if (index == run->splitter->n_steps)
        return run->take_word(run, text->data, text->size);
    return run->splitter->steps[index].run(run, index, text);
}

/* A text is a row of matches and gaps. This holds those that the next may yet be joined to. */
struct cutter {
    struct splitter_run *run;
    size_t index;
    const struct span *text;
    size_t start, end;
    bool was_match;
};

static int cut(struct cutter *cutter)
{
    struct span piece = span_slice(cutter->text, cutter->start, cutter->end);
    cutter->start = cutter->end;
    return pass(cutter->run, cutter->index + 1, &piece);
}

static int advance(struct cutter *cutter, size_t end, bool is_match)
{
    /* By behaviour, whether the last part was a match, and whether this one is. */
    static const bool joins[][2][2] = {
        [SPLITTER_MERGED_WITH_PREVIOUS] = {{false, true}, {false, false}},
        [SPLITTER_MERGED_WITH_NEXT] = {{false, false}, {true, false}},
        [SPLITTER_CONTIGUOUS] = {{true, false}, {false, true}},
    };
    const struct splitter_step *step = &cutter->run->splitter->steps[cutter->index];
    is_match ^= step->invert;
    int r = joins[step->behavior][cutter->was_match][is_match] ? 0 : cut(cutter);
    cutter->end = end;
    cutter->was_match = is_match;
    if (is_match && step->behavior == SPLITTER_REMOVED)
        cutter->start = end;
    return r;
}

static int run_split(struct splitter_run *run, size_t index, const struct span *text)
{
    const struct pattern *pattern = run->splitter->steps[index].pattern;
    struct cutter cutter = {.run = run, .index = index, .text = text};
    struct match match = {0};
    int r;
    while ((r = pattern_next(pattern, run->scratch, text, &match, run->error)) > 0) {
        if (match.start > cutter.end && (r = advance(&cutter, match.start, false)) < 0)
            return r;
        if ((r = advance(&cutter, match.end, true)) < 0)
            return r;
    }
    if (r == 0 && cutter.end < text->size)
        r = advance(&cutter, text->size, false);
    return r < 0 ? r : cut(&cutter);
}

/* Room for a step to rewrite its piece in, until it gets the next. */
static char *room(struct splitter_run *run, size_t index, size_t size)
{
    struct buf *buf = &run->rewritten[index];
    if (buf->capacity < size)
        GROW(buf->data, buf->capacity, size);
    return buf->data;
}

static int run_spaces(struct splitter_run *run, size_t index, const struct span *text)
{
    const struct splitter_step *step = &run->splitter->steps[index];
    size_t width = step->space_size;
    bool wants_space =
        step->prepend == SPLITTER_ALWAYS || (step->prepend == SPLITTER_FIRST && text->opens_text);
    bool has_space = text->data[0] == ' ' ||
                     (text->size >= width && memcmp(text->data, step->space, width) == 0);
    char *start = room(run, index, (text->size + 1) * width), *end = start;
    if (wants_space && !has_space)
        end = mempcpy(end, step->space, width);
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == ' ')
            end = mempcpy(end, step->space, width);
        else
            *end++ = text->data[i];
    }
    return pass(run, index + 1, &(struct span){start, end - start, NULL, text->opens_text});
}

static int run_bytes(struct splitter_run *run, size_t index, const struct span *text)
{
    char *start = room(run, index, 2 * text->size), *end = start;
    for (size_t i = 0; i < text->size; i++) {
        int32_t code = alphabet_letter(text->data[i]);
        if (code >= 0x80)
            *end++ = (char)(0xc0 | code >> 6);
        *end++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
    }
    return pass(run, index + 1, &(struct span){start, end - start, NULL, text->opens_text});
}

int splitter_split(struct splitter_run *run, const struct span *text)
{
    if (!run->rewritten)
        run->rewritten = xcalloc(run->splitter->n_steps, sizeof *run->rewritten);
    return pass(run, 0, text);
}

void splitter_run_free(struct splitter_run *run)
{
    for (size_t i = 0; run->rewritten && i < run->splitter->n_steps; i++)
        buf_free(&run->rewritten[i]);
    free(TAKE(run->rewritten));
}

void splitter_free(struct splitter *splitter)
{
    for (size_t i = 0; i < splitter->n_steps; i++)
        pattern_free(splitter->steps[i].pattern);
    free(splitter->steps);
    *splitter = (struct splitter){0};
}

static void add(struct splitter *splitter, struct splitter_step step)
{
    GROW(splitter->steps, splitter->capacity, splitter->n_steps + 1);
    splitter->steps[splitter->n_steps++] = step;
}

void splitter_add_split(struct splitter *splitter, struct pattern *pattern,
                        enum splitter_behavior behavior, bool invert)
{
    add(splitter,
        (struct splitter_step){
            .run = run_split, .pattern = pattern, .behavior = behavior, .invert = invert});
}

int splitter_add_regex(struct splitter *splitter, const char *regex,
                       enum splitter_behavior behavior, bool invert, struct error *error)
{
    struct pattern *pattern;
    int r = pattern_new(regex, strlen(regex), true, &pattern, error);
    if (r == 0)
        splitter_add_split(splitter, pattern, behavior, invert);
    return r;
}

int splitter_add_metaspace(struct splitter *splitter, int32_t space, enum splitter_prepend prepend,
                           bool split, struct error *error)
{
    struct splitter_step step = {.run = run_spaces, .prepend = prepend};
    step.space_size = utf8_encode(space, step.space);
    add(splitter, step);
    if (!split)
        return 0;
    struct pattern *pattern;
    int r = pattern_new(step.space, step.space_size, false, &pattern, error);
    if (r == 0)
        splitter_add_split(splitter, pattern, SPLITTER_MERGED_WITH_NEXT, false);
    return r;
}

int splitter_add_byte_level(struct splitter *splitter, enum splitter_prepend prepend, bool split,
                            struct error *error)
{
    if (splitter->is_byte_level)
        return error_set(error, ENOTSUP, "a second one is not supported");
    splitter->is_byte_level = true;
    int r = 0;
    if (prepend != SPLITTER_NEVER)
        r = splitter_add_metaspace(splitter, ' ', prepend, false, error);
    if (r == 0 && split)
        r = splitter_add_regex(splitter, GPT2_PATTERN, SPLITTER_ISOLATED, false, error);
    add(splitter, (struct splitter_step){.run = run_bytes});
    return r;
}
