/*
 * The items of lists, tuples, ranges and their kin.
 *
 * An array is a window on a store, so slicing and reversing cost nothing, and a range needs no
 * store at all. Stores only grow, so what a window shows never changes.
 */
#pragma once

#include "libkv/jinja/value.h"

struct array_store {
    struct value *items;
    size_t n, capacity;
};

struct array {
    struct array_store *store; /* or NULL, and the positions themselves are the items */
    int64_t first, step;
    size_t n;
    bool untrusted; /* of those positions */
    bool is_group;  /* a pair from `groupby`, whose items have names */
};

static inline struct value array_at(const struct array *array, size_t index)
{
    /* Unsigned, because a range's last item may fit where the product does not. */
    int64_t position = (int64_t)((uint64_t)array->first + index * (uint64_t)array->step);
    return array->store ? array->store->items[position]
                        : value_tainted(value_int(position), array->untrusted);
}

/* An empty array, to be filled by array_add before anything else sees it. */
struct array *array_new(struct vm *vm, size_t capacity);
void array_add(struct vm *vm, struct array *array, struct value item);
void array_add_all(struct vm *vm, struct array *array, const struct array *items);

struct value array_tuple(struct vm *vm, const struct value *items, size_t n);
struct value array_pair(struct vm *vm, struct value first, struct value second);
struct array *array_window(struct vm *vm, const struct array *array, int64_t first, int64_t step,
                           size_t n);
struct array *array_reversed(struct vm *vm, const struct array *array);

/* Removes the first `n` items of an iterator's array, and returns them. */
struct array *array_take(struct vm *vm, struct array *array, size_t n);

/* Appending again and again takes linear time and memory. */
struct array *array_concat(struct vm *vm, const struct array *a, const struct array *b);

ssize_t array_find(struct vm *vm, const struct array *array, struct value item);

/* `items` in the order of their `keys`. Stable, in either direction. */
struct array *array_sorted(struct vm *vm, const struct array *items, const struct array *keys,
                           bool reverse);
