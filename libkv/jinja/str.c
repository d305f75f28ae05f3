#include "libkv/jinja/str.h"

#include "common/base/utf8.h"

/*
 * The storage of concatenated strings, with spare capacity at both ends. Bytes [low, high) are in
 * use and never change. A string that ends at `high` or starts at `low` can be extended in place,
 * so building a prompt by `text = text + more` takes amortised linear time.
 */
struct str_buffer {
    char *bytes, *origins;
    size_t low, high, capacity;
};

struct str *str_new(struct vm *vm, const char *bytes, size_t size, bool trusted)
{
    if (size > vm->settings.max_text_bytes)
        vm_fail_too_long(vm);
    return VM_NEW(vm, struct str, .bytes = bytes, .size = size, .trusted = trusted);
}

struct str *str_literal(struct vm *vm, const char *text)
{
    return str_new(vm, text, strlen(text), true);
}

struct str *str_sub(struct vm *vm, const struct str *str, size_t from, size_t to)
{
    return VM_NEW(vm, struct str, .bytes = str->bytes + from, .size = to - from,
                  .origins = str->origins ? str->origins + from : NULL, .buffer = str->buffer,
                  .trusted = str->trusted);
}

static void copy(char *bytes, char *origins, const struct str *str, size_t from, size_t size)
{
    memcpy(bytes, str->bytes + from, size);
    if (str->origins)
        memcpy(origins, str->origins + from, size);
    else
        memset(origins, str->trusted, size);
}

static bool ends_buffer(const struct str *str)
{
    return str->buffer && str->bytes + str->size == str->buffer->bytes + str->buffer->high;
}

static bool starts_buffer(const struct str *str)
{
    return str->buffer && str->bytes == str->buffer->bytes + str->buffer->low;
}

static void buffer_append(struct str_buffer *buffer, const struct str *str)
{
    copy(buffer->bytes + buffer->high, buffer->origins + buffer->high, str, 0, str->size);
    buffer->high += str->size;
}

static struct str_buffer *buffer_new(struct vm *vm, size_t size, size_t margin)
{
    size_t capacity = size + 2 * margin;
    char *bytes = vm_alloc(vm, 2, capacity);
    return VM_NEW(vm, struct str_buffer, bytes, bytes + capacity, margin, margin, capacity);
}

struct str *str_concat(struct vm *vm, struct str *a, struct str *b)
{
    if (!a->size || !b->size)
        return a->size ? a : b;
    size_t size = a->size + b->size, start;
    struct str *sum = str_new(vm, "", size, false);
    struct str_buffer *buffer;

    if (ends_buffer(a) && b->size <= a->buffer->capacity - a->buffer->high) {
        buffer = a->buffer;
        start = buffer->high - a->size;
        buffer_append(buffer, b);
    } else if (starts_buffer(b) && a->size <= b->buffer->low) {
        buffer = b->buffer;
        start = buffer->low -= a->size;
        copy(buffer->bytes + start, buffer->origins + start, a, 0, a->size);
    } else {
        /* A string that has outgrown a buffer is likely to keep growing, so it gets more slack. */
        bool growing = ends_buffer(a) || starts_buffer(b);
        buffer = buffer_new(vm, size, 16 + size / (growing ? 4 : 64));
        start = buffer->low;
        buffer_append(buffer, a);
        buffer_append(buffer, b);
    }
    sum->bytes = buffer->bytes + start;
    sum->origins = buffer->origins + start;
    sum->buffer = buffer;
    if (a->length && a->size > b->size)
        sum->length = a->length + str_length(vm, b);
    return sum;
}

char *str_to_c(struct vm *vm, const struct str *str)
{
    char *text = vm_alloc(vm, str->size + 1, 1);
    text[str->size] = '\0';
    return memcpy(text, str->bytes, str->size);
}

bool str_all_trusted(struct vm *vm, const struct str *str)
{
    vm_charge_bytes(vm, str->size);
    return str->origins ? !memchr(str->origins, 0, str->size) : str->trusted;
}

int str_compare(struct vm *vm, const struct str *a, const struct str *b)
{
    vm_charge_bytes(vm, MIN(a->size, b->size));
    int order = memcmp(a->bytes, b->bytes, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

size_t str_length(struct vm *vm, struct str *str)
{
    if (str->length || !str->size)
        return str->length;
    vm_charge(vm, str->size / 8);
    uint32_t length = 0;
    for (size_t at = 0; at < str->size; at++)
        length += !utf8_is_continuation(str->bytes[at]);
    return str->length = length;
}

size_t str_offset(struct vm *vm, struct str *str, size_t index)
{
    size_t length = str_length(vm, str), at = 0;
    if (length == str->size)
        return index;
    if (index < length / 2) {
        while (index--)
            str_next(vm, str, &at);
    } else {
        for (at = str->size; index < length; index++)
            str_previous(vm, str, &at);
    }
    return at;
}

int32_t str_next(struct vm *vm, const struct str *str, size_t *at)
{
    int32_t code;
    vm_charge(vm, 1);
    *at += utf8_decode(str->bytes + *at, str->size - *at, &code);
    return code;
}

int32_t str_previous(struct vm *vm, const struct str *str, size_t *at)
{
    while (--*at && utf8_is_continuation(str->bytes[*at]))
        continue;
    return str_next(vm, str, &(size_t){*at});
}

/* Charges for each candidate position, because a needle may almost match at every position. */
static bool matches_at(struct vm *vm, const char *place, const struct str *needle)
{
    vm_charge_bytes(vm, needle->size);
    return memcmp(place, needle->bytes, needle->size) == 0;
}

ssize_t str_find(struct vm *vm, const struct str *str, const struct str *needle, size_t from)
{
    if (!needle->size)
        return (ssize_t)from;
    for (; from + needle->size <= str->size; from++) {
        size_t n_places = str->size - needle->size - from + 1;
        const char *place = memchr(str->bytes + from, needle->bytes[0], n_places);
        size_t n_skipped = place ? (size_t)(place - str->bytes) - from : n_places;
        vm_charge_bytes(vm, n_skipped);
        from += n_skipped;
        if (place && matches_at(vm, place, needle))
            return (ssize_t)from;
    }
    return -1;
}

ssize_t str_find_last(struct vm *vm, const struct str *str, const struct str *needle, size_t to)
{
    for (ssize_t at = (ssize_t)to - (ssize_t)needle->size; at >= 0; at--)
        if (matches_at(vm, str->bytes + at, needle))
            return at;
    return -1;
}

static void reserve(struct str_builder *out, size_t n_more)
{
    size_t limit = out->vm->settings.max_text_bytes, size = out->size + n_more;
    if (n_more > limit - out->size)
        vm_fail_too_long(out->vm);
    if (size <= out->capacity)
        return;
    size_t capacity = MIN(MAX(size + size / 8 + 32, 2 * out->capacity), limit);
    char *bytes = vm_alloc(out->vm, 2, capacity);
    if (out->size) {
        memcpy(bytes, out->bytes, out->size);
        memcpy(bytes + capacity, out->origins, out->size);
    }
    *out = (struct str_builder){out->vm, bytes, bytes + capacity, out->size, capacity};
}

void str_add_part(struct str_builder *out, const struct str *str, size_t from, size_t to)
{
    vm_charge(out->vm, 1);
    if (from == to)
        return;
    reserve(out, to - from);
    copy(out->bytes + out->size, out->origins + out->size, str, from, to - from);
    out->size += to - from;
}

void str_add(struct str_builder *out, const struct str *str)
{
    str_add_part(out, str, 0, str->size);
}

void str_add_bytes(struct str_builder *out, const char *bytes, size_t size, bool trusted)
{
    str_add(out, &(struct str){.bytes = bytes, .size = size, .trusted = trusted});
}

void str_add_char(struct str_builder *out, int32_t code, bool trusted)
{
    char bytes[4];
    str_add_bytes(out, bytes, utf8_encode(code, bytes), trusted);
}

void str_add_repeated(struct str_builder *out, const struct str *str, int64_t n)
{
    size_t size;
    if (n <= 0 || !str->size)
        return;
    reserve(out, __builtin_mul_overflow(n, str->size, &size) ? SIZE_MAX : size);
    while (n--)
        str_add(out, str);
}

void str_add_untrusted(struct str_builder *out, const char *text)
{
    str_add_bytes(out, text, strlen(text), false);
}

struct str *str_finish(struct str_builder *out)
{
    return VM_NEW(out->vm, struct str, .bytes = out->size ? out->bytes : "",
                  .origins = out->origins, .size = out->size);
}
