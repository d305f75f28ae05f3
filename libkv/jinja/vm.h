/*
 * The runtime of one parse or one rendering, on one thread: an arena, a step budget, and error
 * handling by longjmp.
 *
 * The interpreter allocates only in the arena, so a failure jumps back to vm_run and leaks nothing.
 * Code under vm_run must therefore hold no other resource, not even through CLEANUP, which longjmp
 * skips. Time is bounded because all work is proportional either to the memory that it allocates or
 * to the steps that it charges.
 */
#pragma once

#include <setjmp.h>
#include <stdint.h>
#include <stdnoreturn.h>
#include <time.h>

#include "common/base/error.h"

enum {
    VM_DEPTH_MAX = 2000,    /* nested statements, expressions and values, together */
    VM_BYTES_PER_STEP = 32, /* the bytes of memcmp-like work that cost one step */
};

struct vm_settings {
    uint64_t max_steps;
    size_t max_memory_bytes;
    size_t max_text_bytes; /* of the output, and of every intermediate string */
    time_t now;
};

struct vm {
    struct vm_settings settings;
    uint64_t n_steps;
    size_t memory_bytes;
    int depth;
    int line; /* the template's current line, for errors; 0 outside the template */

    struct vm_block *blocks;
    char *unused;
    size_t unused_bytes;

    struct error *error;
    int result;
    jmp_buf exit;
};

/* Runs `job`, and returns 0 or a negative errno. The job's allocations last until vm_free. */
int vm_run(struct vm *vm, void (*job)(struct vm *, void *), void *context, struct error *error);
void vm_free(struct vm *vm);

/* These end the job: vm_fail with -EINVAL, and vm_fail_too_long with -E2BIG. */
noreturn void vm_fail(struct vm *vm, const char *format, ...) PRINTF(2, 3);
noreturn void vm_fail_too_long(struct vm *vm);

/* Allocates `n` uninitialised items in the arena. Over the memory limit, fails the job. */
void *vm_alloc(struct vm *vm, size_t n, size_t size) __attribute__((returns_nonnull));

/* Allocates a struct in the arena, with the remaining arguments as its initialiser. */
#define VM_NEW(vm, type, ...)                                   \
    ({                                                          \
        __typeof__(type) *new_ = vm_alloc(vm, 1, sizeof(type)); \
        *new_ = (type){__VA_ARGS__};                            \
        new_;                                                   \
    })

/* Returns `items`, or a larger copy of it, with room for one more item after the first `n`. */
void *vm_grow(struct vm *vm, void *items, size_t n, size_t *capacity, size_t size);
#define VM_GROW(vm, items, n, capacity) \
    ((items) = vm_grow(vm, items, n, &(capacity), sizeof *(items)))

/* Counts work against the step budget, and fails the job when the budget is spent. */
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

/* Every recursion must pass through vm_enter and vm_leave, which bound the depth of the stack. */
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
