#include "libkv/tokenizer/normalizer.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

/*
 * Limits the output's size. NFKC alone can make text 11 times as long, and a chain of Replace steps
 * could grow it exponentially.
 */
enum { GROWTH_MAX = 16, GROWTH_SLACK = 1024 };

struct normalizer_step *normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind)
{
    GROW(normalizer->steps, normalizer->capacity, normalizer->n_steps + 1);
    struct normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    *step = (struct normalizer_step){.kind = kind};
    return step;
}

void normalizer_free(struct normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->n_steps; i++) {
        pattern_free(normalizer->steps[i].pattern);
        buf_free(&normalizer->steps[i].content);
    }
    free(normalizer->steps);
    *normalizer = (struct normalizer){0};
}

static struct span strip(const struct normalizer_step *step, const struct span *text)
{
    size_t start = step->left ? unicode_skip_space(text->data, 0, text->size) : 0;
    size_t end = step->right ? unicode_skip_space_back(text->data, start, text->size) : text->size;
    return span_slice(text, start, end);
}

/* Stops early once `out` is over `size_max`. */
static int replace(const struct normalizer_step *step, struct pattern_scratch *scratch,
                   struct span *text, size_t size_max, struct prompt *out, struct error *error)
{
    struct match match = {0};
    size_t done = 0;
    int r = 0;
    while (out->text.size <= size_max &&
           (r = pattern_next(step->pattern, scratch, text, &match, error)) > 0) {
        /*
         * `tokenizers` aligns a replacement with the last character that it replaces. So the output
         * still starts at offset 0 only if a match there replaces one character.
         */
        int32_t code;
        if (out->text.size == 0 && match.start == 0 && match.end > 0)
            text->at_start &=
                step->content.size > 0 && utf8_decode(text->data, text->size, &code) == match.end;
        /* Text inserted at an empty match is trusted only if the bytes on both sides are. */
        size_t reach = match.start == match.end;
        bool trusted = span_is_trusted(text, match.start - MIN(reach, match.start),
                                       MIN(match.end + reach, text->size));
        span_copy(text, done, match.start, out);
        span_derive(text, step->content.data, step->content.size, trusted, out);
        done = match.end;
    }
    span_copy(text, done, text->size, out);
    return MIN(r, 0);
}

int normalizer_run(const struct normalizer *normalizer, struct pattern_scratch *scratch,
                   struct span *text, struct prompt *storage, struct error *error)
{
    size_t size_max = GROWTH_MAX * text->size + GROWTH_SLACK;
    for (size_t i = 0; i < normalizer->n_steps && text->size > 0; i++) {
        const struct normalizer_step *step = &normalizer->steps[i];
        CLEANUP(prompt_free) struct prompt out = {0};
        int r = 0;
        switch (step->kind) {
        case NORMALIZER_FORM:
            unicode_normalize(text, step->form, &out);
            break;
        case NORMALIZER_LOWERCASE:
            unicode_lowercase(text, &out);
            break;
        case NORMALIZER_PREPEND:
            span_derive(text, step->content.data, step->content.size, span_is_trusted(text, 0, 1),
                        &out);
            span_copy(text, 0, text->size, &out);
            break;
        case NORMALIZER_REPLACE:
            r = replace(step, scratch, text, size_max, &out, error);
            break;
        case NORMALIZER_STRIP:
            *text = strip(step, text);
            continue;
        }
        if (r < 0)
            return r;
        if (out.text.size > size_max)
            return error_set(error, E2BIG,
                             "the tokenizer's normalizer makes this text over %d times as long",
                             GROWTH_MAX);
        prompt_free(storage);
        *storage = out;
        out = (struct prompt){0};
        *text = (struct span){storage->text.data, storage->text.size, storage->trusted.data,
                              text->at_start};
    }
    return 0;
}
