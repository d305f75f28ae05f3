/*
 * Unicode normalisation as in UAX #15: decompose, sort combining marks by class, then compose.
 * utf8proc's own normaliser takes quadratic time on a long run of marks, so utf8proc is used only
 * to look up one or two characters at a time.
 */
#include "libkv/tokenizer/unicode.h"

#include <assert.h>
#include <utf8proc.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

enum { DECOMPOSITION_MAX = 32, N_CLASSES = 256, SHORT_RUN = 32 };

struct range {
    int32_t first, last;
};

static const struct range spaces[] = {
    {0x09, 0x0d},     {0x20, 0x20},     {0x85, 0x85},     {0xa0, 0xa0},     {0x1680, 0x1680},
    {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000},
};

/* Word characters that their general category does not reveal: joiners and enclosed letters. */
static const struct range other_word_chars[] = {
    {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189},
};

/*
 * `tokenizers` normalises by Unicode 9, so it neither reorders nor changes these newer characters.
 */
static const struct range after_unicode_9[] = {
    {0x7fd, 0x7fd},     {0x897, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
    {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},
    {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},   {0xa7f1, 0xa7f4},
    {0xa82c, 0xa82c},   {0xab69, 0xab69},   {0x105c0, 0x105ff}, {0x10780, 0x107bf},
    {0x10d00, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11380, 0x113ff},
    {0x1145e, 0x1145e}, {0x11800, 0x11aaf}, {0x11d00, 0x11f5f}, {0x16100, 0x1613f},
    {0x16d40, 0x16d7f}, {0x16ff0, 0x16ff1}, {0x1ccd6, 0x1ccf9}, {0x1e030, 0x1e7ff},
    {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
};

static bool in_ranges(const struct range *ranges, size_t n, int32_t code)
{
    for (size_t i = 0; i < n && ranges[i].first <= code; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}
#define IN_RANGES(ranges, code) in_ranges(ranges, ARRAY_SIZE(ranges), code)

/* Reads the character before `end` > 0 and returns its size. */
static size_t decode_back(const char *text, size_t end, int32_t *code)
{
    size_t start = end - 1;
    while (start > 0 && utf8_is_continuation(text[start]))
        start--;
    return utf8_decode(text + start, end - start, code);
}

size_t unicode_skip_space(const char *text, size_t start, size_t end)
{
    while (start < end) {
        int32_t code;
        size_t size = utf8_decode(text + start, end - start, &code);
        if (!IN_RANGES(spaces, code))
            break;
        start += size;
    }
    return start;
}

size_t unicode_skip_space_back(const char *text, size_t start, size_t end)
{
    while (start < end) {
        int32_t code;
        size_t size = decode_back(text, end, &code);
        if (!IN_RANGES(spaces, code))
            break;
        end -= size;
    }
    return end;
}

static bool is_word(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    /* Letters, marks, digits and letter numbers are numbered in a row. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || IN_RANGES(other_word_chars, code);
}

bool unicode_touches_word(const struct span *text, size_t start, size_t end)
{
    int32_t before = ' ', after = ' ';
    if (start > 0)
        decode_back(text->data, start, &before);
    if (end < text->size)
        utf8_decode(text->data + end, text->size - end, &after);
    return is_word(before) || is_word(after);
}

static void put(const struct span *text, int32_t code, bool trusted, struct prompt *out)
{
    char bytes[4];
    span_derive(text, bytes, utf8_encode(code, bytes), trusted, out);
}

void unicode_lowercase(const struct span *text, struct prompt *out)
{
    for (size_t at = 0, size; at < text->size; at += size) {
        int32_t code;
        size = utf8_decode(text->data + at, text->size - at, &code);
        bool trusted = span_is_trusted(text, at, at + size);
        put(text, utf8proc_tolower(code), trusted, out);
        if (code == 0x130) /* U+0130 alone becomes two characters: i and a combining dot. */
            put(text, 0x307, trusted, out);
    }
}

struct character {
    uint32_t code : 21;
    uint32_t trusted : 1;
    uint32_t combining_class : 8; /* 0 for a starter */
};

/* The characters that later input may still change: a starter, if any, and the marks after it. */
struct cluster {
    struct character *characters;
    size_t n, capacity;
    bool composed;
};

/*
 * A stable sort by combining class: insertion sort for a short run, counting sort for a long one.
 */
static void sort_marks(struct character *marks, size_t n)
{
    if (n <= SHORT_RUN) {
        for (size_t i = 1; i < n; i++) {
            struct character mark = marks[i];
            size_t j = i;
            for (; j > 0 && marks[j - 1].combining_class > mark.combining_class; j--)
                marks[j] = marks[j - 1];
            marks[j] = mark;
        }
        return;
    }
    size_t offsets[N_CLASSES + 1] = {0};
    for (size_t i = 0; i < n; i++)
        offsets[marks[i].combining_class + 1]++;
    for (size_t i = 1; i < N_CLASSES; i++)
        offsets[i] += offsets[i - 1];
    CLEANUP(freep) struct character *copy = xmemdup(marks, n * sizeof *marks);
    for (size_t i = 0; i < n; i++)
        marks[offsets[copy[i].combining_class]++] = copy[i];
}

/* If `starter` and `next` compose, replaces `starter` by the composite and returns true. */
static bool compose(struct character *starter, struct character next)
{
    /*
     * No character below U+0300 composes with the one before it. U+11A7 is a Hangul vowel that
     * utf8proc mistakes for a final consonant.
     */
    if (next.code < 0x300 || next.code == 0x11a7)
        return false;
    int32_t pair[] = {starter->code, next.code};
    if (utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        IN_RANGES(after_unicode_9, pair[0]))
        return false;
    starter->code = pair[0];
    starter->trusted &= next.trusted;
    return true;
}

/* Reorders a complete cluster, and composes it if the form is composed. */
static void finish_cluster(struct cluster *cluster)
{
    if (cluster->n < 2)
        return;
    struct character *all = cluster->characters;
    sort_marks(all, cluster->n);
    if (!cluster->composed || all[0].combining_class != 0)
        return;
    size_t n_kept = 1;
    for (size_t i = 1; i < cluster->n; i++) {
        bool blocked = all[n_kept - 1].combining_class == all[i].combining_class;
        if (blocked || !compose(&all[0], all[i]))
            all[n_kept++] = all[i];
    }
    cluster->n = n_kept;
}

static void flush(struct cluster *cluster, const struct span *text, struct prompt *out)
{
    for (size_t i = 0; i < cluster->n; i++)
        put(text, cluster->characters[i].code, cluster->characters[i].trusted, out);
    cluster->n = 0;
}

static void push(struct cluster *cluster, int32_t code, bool trusted, const struct span *text,
                 struct prompt *out)
{
    struct character next = {code, trusted, utf8proc_get_property(code)->combining_class};
    if (next.combining_class && IN_RANGES(after_unicode_9, code))
        next.combining_class = 0;
    if (next.combining_class == 0) {
        finish_cluster(cluster);
        struct character *starter = cluster->characters;
        if (cluster->composed && cluster->n == 1 && starter->combining_class == 0 &&
            compose(starter, next))
            return;
        flush(cluster, text, out);
    }
    GROW(cluster->characters, cluster->capacity, cluster->n + 1);
    cluster->characters[cluster->n++] = next;
}

static size_t decompose(int32_t code, enum unicode_form form, int32_t out[DECOMPOSITION_MAX])
{
    utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (form & UNICODE_COMPATIBLE ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t n = utf8proc_decompose_char(code, out, DECOMPOSITION_MAX, options, NULL);
    assert(n > 0 && n <= DECOMPOSITION_MAX);
    if (out[0] == code || !IN_RANGES(after_unicode_9, code))
        return n;
    out[0] = code;
    return 1;
}

void unicode_normalize(const struct span *text, enum unicode_form form, struct prompt *out)
{
    struct cluster cluster = {.composed = form & UNICODE_COMPOSED};
    for (size_t at = 0, size; at < text->size; at += size) {
        /* A run of ASCII is already normal, but its last character may combine with a mark. */
        size_t end = at;
        while (end < text->size && (unsigned char)text->data[end] < 0x80)
            end++;
        if (end - at > 1) {
            finish_cluster(&cluster);
            flush(&cluster, text, out);
            span_copy(text, at, end - 1, out);
            at = end - 1;
        }

        int32_t code, parts[DECOMPOSITION_MAX];
        size = utf8_decode(text->data + at, text->size - at, &code);
        size_t n_parts = decompose(code, form, parts);
        for (size_t i = 0; i < n_parts; i++)
            push(&cluster, parts[i], span_is_trusted(text, at, at + size), text, out);
    }
    finish_cluster(&cluster);
    flush(&cluster, text, out);
    free(cluster.characters);
}
