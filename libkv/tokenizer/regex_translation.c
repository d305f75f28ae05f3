/*
 * Translates one construct at a time. A construct is copied only if it is known to mean the same in
 * Oniguruma and PCRE2; any other is rewritten or refused.
 */
#include "libkv/tokenizer/regex_translation.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>

/* Explicit classes, because PCRE2's \s also matches U+180E, and its \w depends on its version. */
#define SPACE \
    "\\t-\\r \\x85\\xa0\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"
#define NOT_SPACE                                                                            \
    "\\x00-\\x08\\x0e-\\x1f!-\\x84\\x86-\\x9f\\xa1-\\x{167f}\\x{1681}-\\x{1fff}"             \
    "\\x{200b}-\\x{2027}\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}\\x{3001}-" \
    "\\x{10ffff}"
#define WORD                                                                    \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}" \
    "\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}"
/* Outside brackets, Oniguruma's \w also matches Latin-1's superscripts and fractions. */
#define BARE_WORD WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe"

static const struct escape {
    char letter;
    const char *bare, *bracketed; /* outside and inside a character class; NULL to refuse */
} escapes[] = {
    {'s', "[" SPACE "]", SPACE},
    {'S', "[^" SPACE "]", NOT_SPACE},
    {'w', "[" BARE_WORD "]", WORD},
    {'W', "[^" BARE_WORD "]", NULL},
    {'d', "\\p{Nd}", "\\p{Nd}"},
    {'D', "\\P{Nd}", "\\P{Nd}"},
    {'f', "\\f", "\\f"},
    {'n', "\\n", "\\n"},
    {'r', "\\r", "\\r"},
    {'t', "\\t", "\\t"},
    {'v', "\\x0b", "\\x0b"},
    {'A', "\\A", NULL},
    {'z', "\\z", NULL},
};

static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};

/*
 * Published patterns that take quadratic time as written, each with a suffix that makes it linear.
 * Where \s+$ fails, it also fails from every later start in the same run, so the run is skipped.
 */
static const struct {
    const char *source, *suffix;
} quadratic_patterns[] = {
    {"\\s+$", "|[" SPACE "]+(*SKIP)(*FAIL)"},
};

/*
 * The functions below translate the construct at `at`, in a NUL-terminated string. They return the
 * number of source bytes consumed, or 0 to refuse the construct.
 */

static size_t copy(const char *at, size_t size, struct buf *out)
{
    buf_add(out, at, size);
    return size;
}

static size_t translate_property(const char *at, struct buf *out)
{
    size_t size = strcspn(at, "}");
    if (at[2] != '{' || !at[size])
        return 0;
    if (size <= strlen("\\p{Lu"))
        return copy(at, size + 1, out);
    /* Without "sc:", PCRE2 matches a script by Script_Extensions, which adds shared characters. */
    buf_printf(out, "%.3ssc:%.*s}", at, (int)size - 3, at + 3);
    return size + 1;
}

static size_t translate_escape(const char *at, bool bracketed, struct buf *out)
{
    char letter = at[1];
    size_t n_digits = letter ? strspn(at + 2, "0123456789abcdefABCDEF") : 0;
    if (letter == 'p' || letter == 'P')
        return translate_property(at, out);
    if (letter == 'u' && n_digits >= 4) {
        buf_printf(out, "\\x{%.4s}", at + 2);
        return 6;
    }
    /* From \x80 on, Oniguruma means a byte and PCRE2 a character. */
    if (letter == 'x' && (at[2] == '{' || (n_digits >= 2 && at[2] < '8')))
        return copy(at, at[2] == '{' ? 3 : 4, out);
    if (letter >= ' ' && letter <= '~' && !isalnum((unsigned char)letter))
        return copy(at, 2, out);

    for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
        const char *meaning = bracketed ? escapes[i].bracketed : escapes[i].bare;
        if (escapes[i].letter == letter && meaning) {
            buf_add_string(out, meaning);
            return 2;
        }
    }
    return 0;
}

static size_t translate_group(const char *at, struct buf *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
        if (strncmp(at, groups[i], strlen(groups[i])) == 0)
            return copy(at, strlen(groups[i]), out);
    return at[1] == '?' || at[1] == '*' ? 0 : copy(at, 1, out);
}

/* The engines disagree on {,m}, {n,m}+ and {n}?. */
static size_t translate_count(const char *at, struct buf *out)
{
    size_t size = 1 + strspn(at + 1, "0123456789,");
    if (at[size] != '}' || size == 1)
        return copy("\\{", 2, out) - 1;
    bool differs =
        at[1] == ',' || at[size + 1] == '+' || (at[size + 1] == '?' && !memchr(at, ',', size));
    return differs ? 0 : copy(at, size + 1, out);
}

/* Nested character classes form a union in Oniguruma, so the inner brackets are dropped. */
static size_t translate_bracketed(const char *at, size_t *depth, struct buf *out)
{
    if (at[0] == '[') {
        ++*depth;
        return strchr("^:]-", at[1]) ? 0 : 1;
    }
    if (at[0] == ']' && --*depth > 0)
        return at[1] == '-' || at[-1] == '-' ? 0 : 1;
    return at[0] == '&' && at[1] == '&' ? 0 : copy(at, 1, out);
}

static size_t translate_next(const char *at, size_t *depth, struct buf *out)
{
    if (at[0] == '\\')
        return translate_escape(at, *depth > 0, out);
    if (*depth > 0)
        return translate_bracketed(at, depth, out);
    if (at[0] == '(')
        return translate_group(at, out);
    if (at[0] == '{')
        return translate_count(at, out);
    if (at[0] != '[')
        return copy(at, 1, out);
    *depth = 1;
    size_t size = 1 + (at[1] == '^');
    return copy(at, size + (at[size] == ']'), out); /* A leading ] is a literal. */
}

int regex_translate(const char *source, size_t size, struct buf *out, struct error *error)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add(&text, source, size);
    size_t depth = 0;
    for (size_t at = 0, taken; at < size; at += taken) {
        taken = translate_next(text.data + at, &depth, out);
        if (taken == 0)
            return error_set(error, ENOTSUP, "the syntax at `%.12s` is not supported",
                             text.data + at);
    }
    for (size_t i = 0; i < ARRAY_SIZE(quadratic_patterns); i++)
        if (size == strlen(quadratic_patterns[i].source) &&
            strcmp(text.data, quadratic_patterns[i].source) == 0)
            buf_add_string(out, quadratic_patterns[i].suffix);
    return 0;
}
