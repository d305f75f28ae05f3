#include "libkv/tokenizer/skim.h"

#include <errno.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/utf8.h"

static const char *skip_space(const char *at)
{
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return at;
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* The value of \uXXXX, or -1. */
static int32_t read_unit(const char *at)
{
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (size_t i = 2; i < 6; i++) {
        int letter = at[i] | 0x20;
        if (!is_digit(at[i]) && (letter < 'a' || letter > 'f'))
            return -1;
        unit = unit << 4 | (is_digit(at[i]) ? at[i] - '0' : letter - 'a' + 10);
    }
    return unit;
}

/* Returns the size of the escape at `at`, or 0 if it is no character. */
static size_t read_escape(const char *at, int32_t *code)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = at[1] ? strchr(letters, at[1]) : NULL;
    *code = letter ? meanings[letter - letters] : read_unit(at);
    if (*code < 0xd800 || *code > 0xdfff)
        return letter ? 2 : *code >= 0 ? 6 : 0;
    int32_t low = *code < 0xdc00 ? read_unit(at + 6) : -1;
    if (low < 0xdc00 || low > 0xdfff)
        return 0;
    *code = 0x10000 + ((*code - 0xd800) << 10) + (low - 0xdc00);
    return 12;
}

static const char *skip_plain(const char *at)
{
    while (*at != '"' && *at != '\\' && (unsigned char)*at >= ' ')
        at++;
    return at;
}

/* Each of the following moves past one thing and returns NULL, or stops at a fault and names it. */

static const char *check_string(struct skim *skim)
{
    if (*skim->at != '"')
        return "expected a string";
    for (skim->at++; *(skim->at = skip_plain(skim->at)) == '\\';) {
        int32_t code;
        size_t size = read_escape(skim->at, &code);
        if (size == 0)
            return "invalid escape";
        skim->at += size;
    }
    if (*skim->at != '"')
        return "control character in a string";
    skim->at++;
    return NULL;
}

/* Numbers are only delimited here. Whoever wants the value of one reads it properly. */
static const char *check_scalar(struct skim *skim)
{
    static const char *const words[] = {"true", "false", "null"};
    if (is_digit(*skim->at) || *skim->at == '-') {
        while (is_digit(*skim->at) || (*skim->at && strchr("+-.eE", *skim->at)))
            skim->at++;
        return NULL;
    }
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strncmp(skim->at, words[i], strlen(words[i])) == 0) {
            skim->at += strlen(words[i]);
            return NULL;
        }
    }
    return "expected a value";
}

static bool take(struct skim *skim, char byte)
{
    skim->at = skip_space(skim->at);
    if (*skim->at != byte)
        return false;
    skim->at = skip_space(skim->at + 1);
    return true;
}

static const char *check_value(struct skim *skim, size_t depth, size_t *n_items)
{
    char open = *skim->at, close = open == '{' ? '}' : ']';
    if (open != '{' && open != '[')
        return open == '"' ? check_string(skim) : check_scalar(skim);
    if (depth == JSON_DEPTH_MAX)
        return "nesting too deep";
    take(skim, open);
    if (take(skim, close))
        return NULL;
    do {
        const char *fault = open == '{' ? check_string(skim) : NULL;
        if (!fault && open == '{' && !take(skim, ':'))
            fault = "expected a colon";
        if (fault || (fault = check_value(skim, depth + 1, &(size_t){0})))
            return fault;
        ++*n_items;
    } while (take(skim, ','));
    return take(skim, close) ? NULL : "expected a comma or a closing bracket";
}

int skim_check(const char *text, size_t size, struct skim *root, struct error *error)
{
    struct skim skim = *root = (struct skim){skip_space(text)};
    const char *fault = check_value(&skim, 0, &(size_t){0});
    if (!fault && skip_space(skim.at) == text + size)
        return 0;
    if (!fault)
        fault = "more follows the value";
    else if (skim.at == text + size)
        fault = "unexpected end of data";

    size_t line = 1, column = 1;
    for (const char *at = text; at < skim.at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    return error_set(error, EINVAL, "invalid JSON at line %zu, column %zu: %s", line, column,
                     fault);
}

bool skim_first(struct skim *skim)
{
    skim->at++;
    return !take(skim, '}') && !take(skim, ']');
}

bool skim_next(struct skim *skim)
{
    if (take(skim, ','))
        return true;
    skim->at++;
    return false;
}

void skim_string(struct skim *skim, struct buf *out)
{
    for (skim->at++;;) {
        const char *end = skip_plain(skim->at);
        buf_add(out, skim->at, end - skim->at);
        if (*end == '"') {
            skim->at = end + 1;
            take(skim, ':');
            return;
        }
        int32_t code;
        char bytes[4];
        skim->at = end + read_escape(end, &code);
        buf_add(out, bytes, utf8_encode(code, bytes));
    }
}

int32_t skim_index(struct skim *skim)
{
    const char *at = skim->at;
    int64_t value = 0;
    for (; is_digit(*at) && value <= INT32_MAX; at++)
        value = 10 * value + (*at - '0');
    if (at == skim->at || value > INT32_MAX || !strchr(",]} \n\r\t", *at))
        return -1;
    skim->at = at;
    return value;
}

size_t skim_skip(struct skim *skim)
{
    size_t n_items = 0;
    check_value(skim, 0, &n_items);
    return n_items;
}
