#include "libkv/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <errno.h>
#include <pcre2.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/regex_translation.h"

/*
 * Limits on catastrophic backtracking. Published patterns backtrack over a run of characters only a
 * few times, and stay well within them.
 */
enum { STEPS_BASE = 10 * 1000 * 1000, STEPS_PER_BYTE = 32, HEAP_MAX_KIB = 32 << 10 };

struct pattern {
    struct buf source;
    pcre2_code *code; /* NULL for a literal string */
    bool has_jit;
};

struct pattern_scratch {
    pcre2_match_data *data;
    pcre2_match_context *context;
    const PCRE2_SIZE *bounds;
    size_t size_allowed; /* the longest text that the context's step limit has been set for */
};

static int describe(int status, int code, struct error *error)
{
    PCRE2_UCHAR cause[256];
    pcre2_get_error_message(status, cause, sizeof cause);
    return error_set(error, code, "%s", (const char *)cause);
}

static int compile(struct pattern *pattern, struct error *error)
{
    CLEANUP(buf_free) struct buf translated = {0};
    /* PCRE2's default newline depends on how the library was built. */
    buf_add_string(&translated, "(*LF)");
    int r = regex_translate(pattern->source.data, pattern->source.size, &translated, error);
    if (r < 0)
        return r;

    int status;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)translated.data, translated.size,
                                  PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE,
                                  &status, &offset, NULL);
    if (!pattern->code)
        return describe(status, EINVAL, error);
    /* A sandbox may forbid executable memory. The interpreter finds the same matches. */
    pattern->has_jit = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return 0;
}

int pattern_new(const char *source, size_t size, bool is_regex, struct pattern **out,
                struct error *error)
{
    *out = NULL;
    if (size == 0)
        return error_set(error, EINVAL, "the pattern is empty");
    struct pattern *pattern = xcalloc(1, sizeof *pattern);
    buf_add(&pattern->source, source, size);
    int r = is_regex ? compile(pattern, error) : 0;
    if (r < 0) {
        error_prepend(error, "the pattern `%.200s`", pattern->source.data);
        pattern_free(pattern);
        return r;
    }
    *out = pattern;
    return 0;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    buf_free(&pattern->source);
    pcre2_code_free(pattern->code);
    free(pattern);
}

static void *allocate(size_t size, void *unused)
{
    return xmalloc(size);
}

static void release(void *memory, void *unused)
{
    free(memory);
}

struct pattern_scratch *pattern_scratch_new(void)
{
    pcre2_general_context *allocator = pcre2_general_context_create(allocate, release, NULL);
    struct pattern_scratch *scratch = xcalloc(1, sizeof *scratch);
    scratch->data = pcre2_match_data_create(1, allocator);
    scratch->bounds = pcre2_get_ovector_pointer(scratch->data);
    scratch->context = pcre2_match_context_create(allocator);
    pcre2_set_heap_limit(scratch->context, HEAP_MAX_KIB);
    pcre2_general_context_free(allocator);
    return scratch;
}

void pattern_scratch_free(struct pattern_scratch *scratch)
{
    if (!scratch)
        return;
    pcre2_match_data_free(scratch->data);
    pcre2_match_context_free(scratch->context);
    free(scratch);
}

static int find_regex(const struct pattern *pattern, struct pattern_scratch *scratch,
                      const struct span *text, size_t from, struct match *match,
                      struct error *error)
{
    if (text->size > scratch->size_allowed) {
        scratch->size_allowed = text->size;
        uint64_t n_steps = STEPS_BASE + (uint64_t)STEPS_PER_BYTE * text->size;
        pcre2_set_match_limit(scratch->context, MIN(n_steps, UINT32_MAX));
    }
    PCRE2_SPTR subject = (PCRE2_SPTR)text->data;
    int status = 0;
    if (pattern->has_jit)
        status = pcre2_jit_match(pattern->code, subject, text->size, from, 0, scratch->data,
                                 scratch->context);
    /* JIT code backtracks on a small stack. The interpreter uses the heap, so it can go deeper. */
    if (!pattern->has_jit || status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(pattern->code, subject, text->size, from,
                             PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, scratch->data, scratch->context);
    if (status == PCRE2_ERROR_NOMATCH)
        return 0;
    if (status < 0) {
        int r = describe(status, E2BIG, error);
        return error_wrap(error, r, "the tokenizer's pattern `%.200s` gave up on this text",
                          pattern->source.data);
    }
    *match = (struct match){scratch->bounds[0], scratch->bounds[1], true};
    return 1;
}

static int find_string(const struct buf *string, const struct span *text, size_t from,
                       struct match *match)
{
    const char *hit = memmem(text->data + from, text->size - from, string->data, string->size);
    if (!hit)
        return 0;
    *match = (struct match){hit - text->data, hit - text->data + string->size, true};
    return 1;
}

int pattern_next(const struct pattern *pattern, struct pattern_scratch *scratch,
                 const struct span *text, struct match *match, struct error *error)
{
    size_t from = match->end;
    if (from == text->size)
        return 0;
    if (!pattern->code)
        return find_string(&pattern->source, text, from, match);

    bool follows_match = match->found;
    int r = find_regex(pattern, scratch, text, from, match, error);
    if (r <= 0 || match->end > from || !follows_match)
        return r;
    /* Skip an empty match at the end of the previous match, and search from the next character. */
    do
        from++;
    while (from < text->size && utf8_is_continuation(text->data[from]));
    return find_regex(pattern, scratch, text, from, match, error);
}
