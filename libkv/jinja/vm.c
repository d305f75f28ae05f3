#include "libkv/jinja/vm.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/units.h"

#ifdef __SANITIZE_ADDRESS__
enum { BLOCK_BYTES = 0 }; /* One block per allocation, so that ASan sees overruns. */
#else
enum { BLOCK_BYTES = 64 << 10 };
#endif

struct vm_block {
    struct vm_block *next;
    char bytes[];
};

int vm_run(struct vm *vm, void (*job)(struct vm *, void *), void *context, struct error *error)
{
    vm->error = error;
    if (setjmp(vm->exit))
        return vm->result;
    job(vm, context);
    return 0;
}

void vm_free(struct vm *vm)
{
    while (vm->blocks) {
        struct vm_block *block = vm->blocks;
        vm->blocks = block->next;
        free(block);
    }
}

void vm_fail(struct vm *vm, const char *format, ...)
{
    struct error cause;
    va_list args;
    va_start(args, format);
    vsnprintf(cause.message, sizeof cause.message, format, args);
    va_end(args);

    vm->result = error_set(vm->error, EINVAL, "%s", cause.message);
    if (vm->line)
        error_prepend(vm->error, "line %d", vm->line);
    longjmp(vm->exit, 1);
}

void vm_fail_too_long(struct vm *vm)
{
    vm->result = error_set(vm->error, E2BIG, "the prompt is over the limit of %s",
                           units_size(vm->settings.max_text_bytes).text);
    longjmp(vm->exit, 1);
}

static char *add_block(struct vm *vm, size_t size)
{
    struct vm_block *block = xmalloc(sizeof *block + size);
    block->next = vm->blocks;
    vm->blocks = block;
    return block->bytes;
}

void *vm_alloc(struct vm *vm, size_t n, size_t size)
{
    size_t limit = vm->settings.max_memory_bytes;
    if (__builtin_mul_overflow(n, size, &size) || size > limit || vm->memory_bytes + size > limit)
        vm_fail(vm, "over the limit of %s of memory", units_size(limit).text);
    size = ROUND_UP(MAX(size, 1), sizeof(int64_t));
    vm->memory_bytes += size;

    if (size > BLOCK_BYTES / 8)
        return add_block(vm, size);
    if (size > vm->unused_bytes) {
        vm->unused = add_block(vm, BLOCK_BYTES);
        vm->unused_bytes = BLOCK_BYTES;
    }
    vm->unused_bytes -= size;
    return vm->unused + vm->unused_bytes;
}

void *vm_grow(struct vm *vm, void *items, size_t n, size_t *capacity, size_t size)
{
    if (n < *capacity)
        return items;
    *capacity = MAX(2 * n, 2);
    void *larger = vm_alloc(vm, *capacity, size);
    return n ? memcpy(larger, items, n * size) : larger;
}
