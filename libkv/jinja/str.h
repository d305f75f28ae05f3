/*
 * Strings with byte origins, a form of taint tracking. Each byte is trusted if it comes from the
 * template, and untrusted if it comes from a message or a tool. Every operation carries origins
 * along, so the tokenizer can match control tokens on the template's bytes only, however the
 * template has sliced, joined or escaped a user's text.
 *
 * A string is valid UTF-8 and immutable, so substrings share its bytes. Every function that puts
 * bytes into a string either copies their origins or takes an origin as an argument. Sizes and
 * offsets are in bytes; lengths and indexes are in characters.
 */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "libkv/jinja/vm.h"

struct str {
    const char *bytes;   /* not NUL-terminated */
    const char *origins; /* [size]: 1 if trusted, else 0; NULL if `trusted` applies to all */
    size_t size;
    struct str_buffer *buffer; /* where str_concat may extend the string in place, or NULL */
    /* Cached by str_length, and 0 before. Call str_length before threads share the string. */
    uint32_t length;
    bool trusted;
};

/* For "%.*s" in messages. */
#define STR_ARG(str) (int)MIN((str)->size, 600), (str)->bytes

/* These three constructors borrow the bytes. str_literal makes a trusted string. */
struct str *str_new(struct vm *vm, const char *bytes, size_t size, bool trusted);
struct str *str_literal(struct vm *vm, const char *text);
struct str *str_sub(struct vm *vm, const struct str *str, size_t from, size_t to);

/* Repeated appending or prepending takes linear time and memory in total. */
struct str *str_concat(struct vm *vm, struct str *a, struct str *b);

/* A NUL-terminated copy. */
char *str_to_c(struct vm *vm, const struct str *str);

static inline bool str_trusted_at(const struct str *str, size_t at)
{
    return str->origins ? str->origins[at] : str->trusted;
}

static inline bool str_is(const struct str *str, const char *text)
{
    return str->size == strlen(text) && memcmp(str->bytes, text, str->size) == 0;
}

bool str_all_trusted(struct vm *vm, const struct str *str);
int str_compare(struct vm *vm, const struct str *a, const struct str *b);
size_t str_length(struct vm *vm, struct str *str);

/* The offset of a character; `index` is at most the length. */
size_t str_offset(struct vm *vm, struct str *str, size_t index);

/* Return the character after or before offset *at, and move *at over that character. */
int32_t str_next(struct vm *vm, const struct str *str, size_t *at);
int32_t str_previous(struct vm *vm, const struct str *str, size_t *at);

/*
 * These return an offset or -1. str_find gives the first match that starts at or after `from`, and
 * str_find_last the last match that ends at or before `to`.
 */
ssize_t str_find(struct vm *vm, const struct str *str, const struct str *needle, size_t from);
ssize_t str_find_last(struct vm *vm, const struct str *str, const struct str *needle, size_t to);

/* A string under construction. Start with {.vm = vm}. */
struct str_builder {
    struct vm *vm;
    char *bytes, *origins;
    size_t size, capacity;
};

void str_add(struct str_builder *out, const struct str *str);
void str_add_part(struct str_builder *out, const struct str *str, size_t from, size_t to);
void str_add_bytes(struct str_builder *out, const char *bytes, size_t size, bool trusted);
void str_add_char(struct str_builder *out, int32_t code, bool trusted);
/* Adds nothing if `n` is negative. */
void str_add_repeated(struct str_builder *out, const struct str *str, int64_t n);
/*
 * Adds text that the interpreter generates, such as a list's brackets. The text is untrusted,
 * because a user can choose values that make it form a control token.
 */
void str_add_untrusted(struct str_builder *out, const char *text);
struct str *str_finish(struct str_builder *out);
