/*
 * What one parse or one rendering runs on: an arena, a budget, and a way out.
 *
 * Everything that the interpreter allocates is in the arena, so a failure simply jumps back to
 * vm_run and nothing leaks. Code under vm_run therefore holds no other resource, not even by
 * CLEANUP. Time is bounded because all work either allocates or is charged, in proportion.
 */
#pragma once

#include <setjmp.h>
#include <stdint.h>
#include <stdnoreturn.h>
#include <time.h>

#include "common/base/error.h"

enum {
    VM_DEPTH_MAX = 2000,    /* nested statements, expressions and values, together */
    VM_BYTES_PER_STEP = 32, /* for work at the speed of memcmp */
};

struct vm_settings {
    uint64_t max_steps;
    size_t max_memory_bytes;
    size_t max_text_bytes; /* of the output, and of any string on the way to it */
    time_t now;
};

struct vm {
    struct vm_settings settings;
    uint64_t n_steps;
    size_t memory_bytes;
    int depth;
    int line; /* of the template, for errors; 0 outside it */

    struct vm_block *blocks;
    char *unused;
    size_t unused_bytes;

    struct error *error;
    int result;
    jmp_buf exit;
};

/* Runs `job`, and returns 0 or what it failed with. Its allocations last until vm_free. */
int vm_run(struct vm *vm, void (*job)(struct vm *, void *), void *context, struct error *error);
void vm_free(struct vm *vm);

/* These end the job: with -EINVAL, and with -E2BIG. */
noreturn void vm_fail(struct vm *vm, const char *format, ...) PRINTF(2, 3);
noreturn void vm_fail_too_long(struct vm *vm);

/* Uninitialised, and never NULL. */
void *vm_alloc(struct vm *vm, size_t n, size_t size) __attribute__((returns_nonnull));

/* A copy in the arena of the struct that the arguments initialise. */
#define VM_NEW(vm, type, ...)                                   \
    ({                                                          \
        __typeof__(type) *new_ = vm_alloc(vm, 1, sizeof(type)); \
        *new_ = (type){__VA_ARGS__};                            \
        new_;                                                   \
    })

/* Makes room for one more item after the first `n`. */
void *vm_grow(struct vm *vm, void *items, size_t n, size_t *capacity, size_t size);
#define VM_GROW(vm, items, n, capacity) \
    ((items) = vm_grow(vm, items, n, &(capacity), sizeof *(items)))

static inline void vm_charge(struct vm *vm, uint64_t n_steps)
{
    vm->n_steps += n_steps;
    if (vm->n_steps > vm->settings.max_steps)
        vm_fail(vm, "over the limit of %ju steps", (uintmax_t)vm->settings.max_steps);
}

static inline void vm_charge_bytes(struct vm *vm, size_t size)
{
    vm_charge(vm, 1 + size / VM_BYTES_PER_STEP);
}

/* Every cycle of recursive calls passes through this pair. */
static inline void vm_enter(struct vm *vm)
{
    vm_charge(vm, 1);
    if (++vm->depth > VM_DEPTH_MAX)
        vm_fail(vm, "nested deeper than the limit of %d", VM_DEPTH_MAX);
}

static inline void vm_leave(struct vm *vm)
{
    vm->depth--;
}
