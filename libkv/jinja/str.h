/*
 * Strings that know which of their bytes are trusted.
 *
 * A string is valid UTF-8 and never changes, so substrings share its bytes. Bytes get into a new
 * string only through a builder, whose every call states an origin: that is what keeps users' text
 * from becoming trusted. Sizes and offsets are in bytes; lengths and indexes are in characters.
 */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "libkv/jinja/vm.h"

struct str {
    const char *bytes;   /* with no NUL after them */
    const char *origins; /* 1 for each trusted byte; or NULL, and `trusted` speaks for all */
    size_t size;
    struct str_room *room; /* spare bytes around it that str_concat may claim, or NULL */
    uint32_t length;       /* 0 until str_length is asked: ask before sharing among threads */
    bool trusted;
};

/* For "%.*s" in messages. */
#define STR_ARG(str) (int)MIN((str)->size, 600), (str)->bytes

/* These borrow their bytes. */
struct str *str_new(struct vm *vm, const char *bytes, size_t size, bool trusted);
struct str *str_literal(struct vm *vm, const char *text);
struct str *str_sub(struct vm *vm, const struct str *str, size_t from, size_t to);

/* Growing a string again and again, at either end, takes linear time and memory. */
struct str *str_concat(struct vm *vm, struct str *a, struct str *b);

/* A copy that ends in NUL. */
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

/* The character after or before *at, which moves over it. */
int32_t str_next(struct vm *vm, const struct str *str, size_t *at);
int32_t str_previous(struct vm *vm, const struct str *str, size_t *at);

/* The first match that starts at or after `from`; the last that ends by `to`; or -1. */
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
/* Punctuation that the interpreter makes up. Users can steer it, so it is not trusted. */
void str_add_glue(struct str_builder *out, const char *text);
struct str *str_finish(struct str_builder *out);
