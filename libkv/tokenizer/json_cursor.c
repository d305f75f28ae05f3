#include "libkv/tokenizer/json_cursor.h"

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

/* The UTF-16 code unit of a \uXXXX escape, or -1. */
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

/* Decodes the escape at `at` and returns its size, or 0 if it is invalid or a lone surrogate. */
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

/*
 * Each check_ function moves past one construct and returns NULL, or stops at a syntax error and
 * returns its description.
 */

static const char *check_string(struct json_cursor *cursor)
{
    if (*cursor->at != '"')
        return "expected a string";
    for (cursor->at++; *(cursor->at = skip_plain(cursor->at)) == '\\';) {
        int32_t code;
        size_t size = read_escape(cursor->at, &code);
        if (size == 0)
            return "invalid escape";
        cursor->at += size;
    }
    if (*cursor->at != '"')
        return "control character in a string";
    cursor->at++;
    return NULL;
}

/* A number is only delimited here. json-c or json_cursor_read_id validates it when reading it. */
static const char *check_scalar(struct json_cursor *cursor)
{
    static const char *const words[] = {"true", "false", "null"};
    if (is_digit(*cursor->at) || *cursor->at == '-') {
        while (is_digit(*cursor->at) || (*cursor->at && strchr("+-.eE", *cursor->at)))
            cursor->at++;
        return NULL;
    }
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strncmp(cursor->at, words[i], strlen(words[i])) == 0) {
            cursor->at += strlen(words[i]);
            return NULL;
        }
    }
    return "expected a value";
}

static bool accept(struct json_cursor *cursor, char byte)
{
    cursor->at = skip_space(cursor->at);
    if (*cursor->at != byte)
        return false;
    cursor->at = skip_space(cursor->at + 1);
    return true;
}

static const char *check_value(struct json_cursor *cursor, size_t depth, size_t *n_items)
{
    char open = *cursor->at, close = open == '{' ? '}' : ']';
    if (open != '{' && open != '[')
        return open == '"' ? check_string(cursor) : check_scalar(cursor);
    if (depth == JSON_DEPTH_MAX)
        return "nesting too deep";
    accept(cursor, open);
    if (accept(cursor, close))
        return NULL;
    do {
        const char *fault = open == '{' ? check_string(cursor) : NULL;
        if (!fault && open == '{' && !accept(cursor, ':'))
            fault = "expected a colon";
        if (fault || (fault = check_value(cursor, depth + 1, &(size_t){0})))
            return fault;
        ++*n_items;
    } while (accept(cursor, ','));
    return accept(cursor, close) ? NULL : "expected a comma or a closing bracket";
}

int json_cursor_open(const char *text, size_t size, struct json_cursor *root, struct error *error)
{
    struct json_cursor cursor = *root = (struct json_cursor){skip_space(text)};
    const char *fault = check_value(&cursor, 0, &(size_t){0});
    if (!fault && skip_space(cursor.at) == text + size)
        return 0;
    if (!fault)
        fault = "more follows the value";
    else if (cursor.at == text + size)
        fault = "unexpected end of data";
    return json_syntax_error(text, cursor.at - text, fault, error);
}

bool json_cursor_enter(struct json_cursor *cursor)
{
    cursor->at++;
    return !accept(cursor, '}') && !accept(cursor, ']');
}

bool json_cursor_next(struct json_cursor *cursor)
{
    if (accept(cursor, ','))
        return true;
    cursor->at++;
    return false;
}

void json_cursor_read_string(struct json_cursor *cursor, struct buf *out)
{
    for (cursor->at++;;) {
        const char *end = skip_plain(cursor->at);
        buf_add(out, cursor->at, end - cursor->at);
        if (*end == '"') {
            cursor->at = end + 1;
            accept(cursor, ':');
            return;
        }
        int32_t code;
        char bytes[4];
        cursor->at = end + read_escape(end, &code);
        buf_add(out, bytes, utf8_encode(code, bytes));
    }
}

int32_t json_cursor_read_id(struct json_cursor *cursor)
{
    const char *at = cursor->at;
    int64_t value = 0;
    for (; is_digit(*at) && value <= INT32_MAX; at++)
        value = 10 * value + (*at - '0');
    if (at == cursor->at || value > INT32_MAX || !strchr(",]} \n\r\t", *at))
        return -1;
    cursor->at = at;
    return value;
}

size_t json_cursor_skip(struct json_cursor *cursor)
{
    size_t n_items = 0;
    check_value(cursor, 0, &n_items);
    return n_items;
}
