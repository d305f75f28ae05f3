#include "libkv/jinja/array.h"

struct array *array_new(struct vm *vm, size_t capacity)
{
    struct value *items = capacity ? vm_alloc(vm, capacity, sizeof *items) : NULL;
    struct array_store *store = VM_NEW(vm, struct array_store, items, 0, capacity);
    return VM_NEW(vm, struct array, .store = store, .step = 1);
}

void array_add(struct vm *vm, struct array *array, struct value item)
{
    struct array_store *store = array->store;
    VM_GROW(vm, store->items, store->n, store->capacity);
    store->items[store->n++] = item;
    array->n++;
}

void array_add_all(struct vm *vm, struct array *array, const struct array *items)
{
    for (size_t i = 0; i < items->n; i++)
        array_add(vm, array, array_at(items, i));
}

struct value array_tuple(struct vm *vm, const struct value *items, size_t n)
{
    struct array *tuple = array_new(vm, n);
    for (size_t i = 0; i < n; i++)
        array_add(vm, tuple, items[i]);
    return value_array(VALUE_TUPLE, tuple);
}

struct value array_pair(struct vm *vm, struct value first, struct value second)
{
    return array_tuple(vm, (struct value[]){first, second}, 2);
}

struct array *array_slice(struct vm *vm, const struct array *array, int64_t first, int64_t step,
                          size_t n)
{
    uint64_t stride = (uint64_t)array->step;
    return VM_NEW(vm, struct array, .store = array->store, .n = n, .untrusted = array->untrusted,
                  .first = (int64_t)((uint64_t)array->first + (uint64_t)first * stride),
                  .step = (int64_t)((uint64_t)step * stride));
}

struct array *array_reversed(struct vm *vm, const struct array *array)
{
    return array_slice(vm, array, (int64_t)array->n - 1, -1, array->n);
}

struct array *array_take(struct vm *vm, struct array *array, size_t n)
{
    struct array *taken = array_slice(vm, array, 0, 1, n);
    *array = *array_slice(vm, array, (int64_t)n, 1, array->n - n);
    return taken;
}

struct array *array_concat(struct vm *vm, const struct array *a, const struct array *b)
{
    struct array *sum;
    if (a->store && a->step == 1 && a->n && (size_t)a->first + a->n == a->store->n) {
        sum = array_slice(vm, a, 0, 1, a->n);
    } else {
        sum = array_new(vm, a->n + b->n);
        array_add_all(vm, sum, a);
    }
    array_add_all(vm, sum, b);
    return sum;
}

ssize_t array_find(struct vm *vm, const struct array *array, struct value item)
{
    for (size_t i = 0; i < array->n; i++)
        if (value_equal(vm, array_at(array, i), item))
            return (ssize_t)i;
    return -1;
}

struct sorter {
    struct vm *vm;
    const struct array *keys;
    bool reverse;
    size_t *scratch;
};

static bool precedes(const struct sorter *sorter, size_t a, size_t b)
{
    return value_less(sorter->vm, array_at(sorter->keys, sorter->reverse ? b : a),
                      array_at(sorter->keys, sorter->reverse ? a : b));
}

/* A merge sort, because qsort is unstable and would leak its buffer if a comparison failed. */
static void merge_sort(const struct sorter *sorter, size_t *order, size_t n)
{
    if (n < 2)
        return;
    size_t half = n / 2, left = 0, right = half;
    merge_sort(sorter, order, half);
    merge_sort(sorter, order + half, n - half);
    memcpy(sorter->scratch, order, half * sizeof *order);
    for (size_t i = 0; left < half; i++) {
        bool overtakes = right < n && precedes(sorter, order[right], sorter->scratch[left]);
        order[i] = overtakes ? order[right++] : sorter->scratch[left++];
    }
}

struct array *array_sorted(struct vm *vm, const struct array *items, const struct array *keys,
                           bool reverse)
{
    size_t n = items->n, *order = vm_alloc(vm, n + n / 2, sizeof *order);
    for (size_t i = 0; i < n; i++)
        order[i] = i;
    merge_sort(&(struct sorter){vm, keys, reverse, order + n}, order, n);

    struct array *sorted = array_new(vm, n);
    for (size_t i = 0; i < n; i++)
        array_add(vm, sorted, array_at(items, order[i]));
    return sorted;
}
