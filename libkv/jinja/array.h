/*
 * The items of lists, tuples, ranges, dict views and generators.
 *
 * An array is a strided view of a store: item i is at position first + i * step. Slicing and
 * reversing therefore copy nothing, and a range needs no store. Stores are append-only, so the
 * items of a view never change.
 */
#pragma once

#include "libkv/jinja/value.h"

struct array_store {
    struct value *items;
    size_t n, capacity;
};

struct array {
    struct array_store *store; /* NULL for a range, whose items are the positions themselves */
    int64_t first, step;
    size_t n;
    bool untrusted; /* for a range: its numbers come from untrusted input */
    bool is_group;  /* a pair from `groupby`, with the attributes `grouper` and `list` */
};

static inline struct value array_at(const struct array *array, size_t index)
{
    /* Unsigned arithmetic, because index * step may overflow even though the position fits. */
    int64_t position = (int64_t)((uint64_t)array->first + index * (uint64_t)array->step);
    return array->store ? array->store->items[position]
                        : value_tainted(value_int(position), array->untrusted);
}

/* A new empty array. Finish filling it with array_add before making it visible to a template. */
struct array *array_new(struct vm *vm, size_t capacity);
void array_add(struct vm *vm, struct array *array, struct value item);
void array_add_all(struct vm *vm, struct array *array, const struct array *items);

struct value array_tuple(struct vm *vm, const struct value *items, size_t n);
struct value array_pair(struct vm *vm, struct value first, struct value second);
/* A view of `n` items of `array`, starting at index `first` and `step` indexes apart. */
struct array *array_slice(struct vm *vm, const struct array *array, int64_t first, int64_t step,
                          size_t n);
struct array *array_reversed(struct vm *vm, const struct array *array);

/* Removes the first `n` items of an iterator's array, and returns them. */
struct array *array_take(struct vm *vm, struct array *array, size_t n);

/* Appends in place if `a` ends where its store ends, so repeated appends take linear time. */
struct array *array_concat(struct vm *vm, const struct array *a, const struct array *b);

ssize_t array_find(struct vm *vm, const struct array *array, struct value item);

/* `items` sorted by the parallel array `keys`. The sort is stable, also with `reverse`. */
struct array *array_sorted(struct vm *vm, const struct array *items, const struct array *keys,
                           bool reverse);
