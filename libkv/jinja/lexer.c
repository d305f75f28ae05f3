/* The lexer works on a NUL-terminated copy of the source, so look-ahead needs no bounds check. */
#include "libkv/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>

#include "libkv/jinja/unicode.h"

struct lexer {
    struct vm *vm;
    struct str *source;
    const char *text; /* the source's bytes */
    size_t at;        /* vm->line is the line of this offset */
    struct token *tokens;
    size_t n_tokens, capacity;
};

/* Jinja converts every line ending to "\n", and drops one newline at the end of the source. */
static struct str *normalize_newlines(struct vm *vm, const char *source, size_t size)
{
    char *text = vm_alloc(vm, size + 1, 1);
    size_t n = 0;
    for (size_t i = 0; i < size; i++)
        if (source[i] != '\n' || i == 0 || source[i - 1] != '\r')
            text[n++] = source[i] == '\r' ? '\n' : source[i];
    n -= n && text[n - 1] == '\n';
    text[n] = '\0';
    return str_new(vm, text, n, true);
}

static void advance(struct lexer *lexer, size_t to)
{
    for (; lexer->at < to; lexer->at++)
        lexer->vm->line += lexer->text[lexer->at] == '\n';
}

/* Makes a token of the source up to `to`. */
static struct token *emit(struct lexer *lexer, enum token_kind kind, size_t to)
{
    struct vm *vm = lexer->vm;
    VM_GROW(vm, lexer->tokens, lexer->n_tokens, lexer->capacity);
    struct token *token = &lexer->tokens[lexer->n_tokens++];
    *token = (struct token){kind, vm->line, str_sub(vm, lexer->source, lexer->at, to), ABSENT};
    advance(lexer, to);
    return token;
}

static bool starts(const struct lexer *lexer, size_t at, const char *word)
{
    return strncmp(lexer->text + at, word, strlen(word)) == 0;
}

static size_t skip(const struct lexer *lexer, size_t at, bool (*belongs)(int32_t))
{
    for (size_t next = at; at < lexer->source->size; at = next)
        if (!belongs(str_next(lexer->vm, lexer->source, &next)))
            break;
    return at;
}

static bool is_sign(char byte)
{
    return byte == '-' || byte == '+';
}

/*
 * If `closer` is at offset `at`, optionally after a - or +, returns the offset after the closer and
 * the white space that it trims. Otherwise returns 0.
 */
static size_t match_closer(const struct lexer *lexer, size_t at, const char *closer)
{
    char sign = is_sign(lexer->text[at]) ? lexer->text[at++] : '\0';
    bool block = closer[0] != '}';
    if (!starts(lexer, at, closer) || (sign == '+' && !block))
        return 0;
    at += 2;
    if (sign == '-')
        return skip(lexer, at, unicode_is_space);
    return at + (block && !sign && lexer->text[at] == '\n');
}

/* If {% word %} starts at offset `at`, returns the offset of its closer; otherwise returns 0. */
static size_t match_bare_tag(const struct lexer *lexer, size_t at, const char *word)
{
    if (!starts(lexer, at, "{%"))
        return 0;
    at = skip(lexer, at + 2 + is_sign(lexer->text[at + 2]), unicode_is_space);
    if (!starts(lexer, at, word))
        return 0;
    at = skip(lexer, at + strlen(word), unicode_is_space);
    return match_closer(lexer, at, "%}") ? at : 0;
}

/* Emits the text before the tag at offset `tag`, without the white space that the tag strips. */
static void lex_text(struct lexer *lexer, size_t tag)
{
    char sign = lexer->text[tag + 2];
    size_t end = tag;
    if (sign == '-' || (sign != '+' && lexer->text[tag + 1] != '{')) {
        for (size_t before = end; end > lexer->at; end = before) {
            int32_t code = str_previous(lexer->vm, lexer->source, &before);
            if (!unicode_is_space(code) || (code == '\n' && sign != '-'))
                break;
        }
        if (sign != '-' && end > 0 && lexer->text[end - 1] != '\n')
            end = tag;
    }
    if (end > lexer->at)
        emit(lexer, TOKEN_TEXT, end);
    advance(lexer, tag);
}

static void lex_comment(struct lexer *lexer)
{
    size_t at = lexer->at + 2 + is_sign(lexer->text[lexer->at + 2]), end;
    while (!(end = match_closer(lexer, at, "#}")))
        if (at++ == lexer->source->size)
            vm_fail(lexer->vm, "a comment is not closed");
    advance(lexer, end);
}

static void lex_raw(struct lexer *lexer, size_t closer)
{
    /* Unlike other block tags, `raw` keeps the newline after it. */
    size_t end = match_closer(lexer, closer, "%}");
    advance(lexer, lexer->text[closer] == '%' ? closer + 2 : end);
    size_t at = lexer->at;
    while (!(closer = match_bare_tag(lexer, at, "endraw")))
        if (at++ == lexer->source->size)
            vm_fail(lexer->vm, "'raw' is not closed");
    lex_text(lexer, at);
    advance(lexer, match_closer(lexer, closer, "%}"));
}

static int digit_value(char byte)
{
    int lower = tolower((unsigned char)byte);
    return isdigit(lower) ? lower - '0' : isxdigit(lower) ? lower - 'a' + 10 : INT8_MAX;
}

/* Adds the character of the escape at `at`, just after a backslash. Returns the escape's end. */
static size_t lex_escape(struct lexer *lexer, size_t at, struct str_builder *out)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = lexer->text[at];
    const char *known = letter ? strchr(letters, letter) : NULL;
    if (known)
        str_add_char(out, meanings[known - letters], true);
    if (known || letter == '\n')
        return at + 1;
    if (letter == 'N')
        vm_fail(lexer->vm, "the escape \\N{...} is not supported");

    int n_hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    int base = n_hex ? 16 : 8, n = 0;
    int64_t code = 0;
    for (at += n_hex > 0; n < (n_hex ? n_hex : 3) && digit_value(lexer->text[at]) < base; n++)
        code = code * base + digit_value(lexer->text[at++]);
    if (n < n_hex || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        vm_fail(lexer->vm, "the escape \\%c does not give a character", letter);
    str_add_char(out, n ? (int32_t)code : '\\', true);
    return at;
}

static void lex_string(struct lexer *lexer)
{
    struct str_builder out = {.vm = lexer->vm};
    size_t at = lexer->at + 1;
    while (lexer->text[at] != lexer->text[lexer->at]) {
        if (at == lexer->source->size)
            vm_fail(lexer->vm, "a string is not closed");
        if (lexer->text[at] == '\\')
            at = lex_escape(lexer, at + 1, &out);
        else
            str_add_bytes(&out, &lexer->text[at++], 1, true);
    }
    emit(lexer, TOKEN_LITERAL, at + 1)->value = value_string(str_finish(&out));
}

static size_t skip_digits(const char *text, size_t at, int base)
{
    while (digit_value(text[at + (text[at] == '_')]) < base)
        at++;
    return at;
}

/* Returns the offset after an optional fraction and an optional exponent at `at`. */
static size_t skip_fraction(const char *text, size_t at)
{
    if (text[at] == '.' && digit_value(text[at + 1]) < 10)
        at = skip_digits(text, at + 1, 10);
    if (text[at] != 'e' && text[at] != 'E')
        return at;
    size_t exponent = at + 1 + is_sign(text[at + 1]);
    return digit_value(text[exponent]) < 10 ? skip_digits(text, exponent, 10) : at;
}

static void lex_number(struct lexer *lexer)
{
    const char *text = lexer->text;
    size_t at = lexer->at;
    int letter = text[at] == '0' ? tolower((unsigned char)text[at + 1]) : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    at += base == 10 ? 0 : 2;
    size_t whole = skip_digits(text, at, base);
    /* In `rows.0.1` the numbers are indexes. */
    size_t end = base == 10 && text[at - 1] != '.' ? skip_fraction(text, whole) : whole;

    char *digits = vm_alloc(lexer->vm, end - at + 1, 1), *next = digits;
    for (; at < end; at++)
        if (text[at] != '_')
            *next++ = text[at];
    *next = '\0';
    errno = 0;
    struct value value =
        end > whole ? value_float(strtod(digits, NULL)) : value_int(strtoll(digits, NULL, base));
    if (end == whole && (errno || !*digits))
        vm_fail(lexer->vm, "an integer is malformed or beyond 64 bits");
    emit(lexer, TOKEN_LITERAL, end)->value = value;
}

static bool is_name_char(int32_t code)
{
    return code == '_' || unicode_is_alnum(code);
}

/*
 * Emits an operator. Returns 1 for an opening bracket, -1 for a closing bracket, and otherwise 0.
 */
static int lex_symbol(struct lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", ">=", "<="};
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        if (starts(lexer, lexer->at, pairs[i])) {
            emit(lexer, TOKEN_SYMBOL, lexer->at + 2);
            return 0;
        }
    }
    size_t end = lexer->at;
    int32_t code = str_next(lexer->vm, lexer->source, &end);
    if (code <= 0 || code >= 0x80 || !strchr("+-*/%~[](){}<>=.:|,", code))
        vm_fail(lexer->vm, "unexpected character '%.*s'", (int)(end - lexer->at),
                lexer->text + lexer->at);
    emit(lexer, TOKEN_SYMBOL, end);
    return strchr("([{", code) ? 1 : strchr(")]}", code) ? -1 : 0;
}

static void lex_tag(struct lexer *lexer)
{
    const char *closer = lexer->text[lexer->at + 1] == '{' ? "}}" : "%}";
    int line = lexer->vm->line;
    emit(lexer, TOKEN_SYMBOL, lexer->at + 2);
    lexer->at += is_sign(lexer->text[lexer->at]);

    for (int n_open = 0;;) {
        advance(lexer, skip(lexer, lexer->at, unicode_is_space));
        char first = lexer->text[lexer->at];
        size_t end = n_open > 0 ? 0 : match_closer(lexer, lexer->at, closer);
        if (end) {
            emit(lexer, TOKEN_SYMBOL, end)->lexeme = str_literal(lexer->vm, closer);
            return;
        }
        if (lexer->at == lexer->source->size) {
            lexer->vm->line = line;
            vm_fail(lexer->vm, "a %s is not closed", n_open > 0 ? "bracket" : "tag");
        }
        if (first == '\'' || first == '"')
            lex_string(lexer);
        else if (digit_value(first) < 10)
            lex_number(lexer);
        else if ((end = skip(lexer, lexer->at, is_name_char)) > lexer->at)
            emit(lexer, TOKEN_NAME, end);
        else
            n_open += lex_symbol(lexer);
    }
}

const struct token *lexer_split(struct vm *vm, const char *source, size_t size)
{
    struct lexer lexer = {.vm = vm, .source = normalize_newlines(vm, source, size)};
    const char *text = lexer.text = lexer.source->bytes;
    size = lexer.source->size;
    vm->line = 1;

    for (size_t at = 0; at < size;) {
        if (text[at] != '{' || !text[at + 1] || !strchr("{%#", text[at + 1])) {
            at++;
            continue;
        }
        lex_text(&lexer, at);
        size_t raw = match_bare_tag(&lexer, at, "raw");
        if (raw)
            lex_raw(&lexer, raw);
        else if (text[at + 1] == '#')
            lex_comment(&lexer);
        else
            lex_tag(&lexer);
        at = lexer.at;
    }
    if (lexer.at < size)
        emit(&lexer, TOKEN_TEXT, size);
    emit(&lexer, TOKEN_END, size);
    return lexer.tokens;
}
