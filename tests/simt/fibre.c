/* The context switch: a few instructions on x86-64, and the C library's slower one elsewhere. */
#include "tests/simt/fibre.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/simt/gpu.h"
#include "tests/simt/sanitizer.h"

/* Large, because a sanitizer builds its report on the stack of the faulting fibre. */
enum { STACK_SIZE = 256 << 10 };

#ifdef __x86_64__

enum { N_SAVED_REGISTERS = 6 };

__attribute__((visibility("hidden"))) void simt_fibre_swap(void **save, void *const *load);
__asm__(".pushsection .text\n"
        ".globl simt_fibre_swap\n"
        ".type simt_fibre_swap, @function\n"
        "simt_fibre_swap:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

static void prepare(struct simt_fibre *fibre, char *stack, size_t size, void (*main)(void))
{
    /* Above `main` is its return address, a zero that ends backtraces. */
    void **entry = (void **)(stack + size) - 2;
    *entry = (void *)main;
    fibre->context = entry - N_SAVED_REGISTERS;
}

#else

#define simt_fibre_swap swapcontext

static void prepare(struct simt_fibre *fibre, char *stack, size_t size, void (*main)(void))
{
    getcontext(&fibre->context);
    fibre->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(&fibre->context, main, 0);
}

#endif

void simt_fibre_create(struct simt_fibre *fibre, void (*main)(void))
{
    static unsigned n_fibres;
    size_t guard = getpagesize();
    char *memory = mmap(NULL, guard + STACK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, guard, PROT_NONE) < 0)
        simt_gpu_abort("no memory for a thread's stack");

    *fibre = (struct simt_fibre){.stack = memory + guard, .stack_size = STACK_SIZE};
    /* Staggered, or the tops of a warp's stacks would compete for the same sets of the cache. */
    prepare(fibre, memory + guard, STACK_SIZE - n_fibres++ % 32 * 384, main);
    if (__tsan_create_fiber)
        fibre->tsan = __tsan_create_fiber(0);
}

void simt_fibre_arrive(struct simt_fibre *self)
{
    /* This is also how the bounds of an adopted thread's stack become known. */
    IF_LINKED(__sanitizer_finish_switch_fiber, self->asan, &self->resumer->stack,
              &self->resumer->stack_size);
}

void simt_fibre_adopt(struct simt_fibre *fibre)
{
    if (__tsan_get_current_fiber)
        fibre->tsan = __tsan_get_current_fiber();
}

void simt_fibre_switch(struct simt_fibre *self, struct simt_fibre *next)
{
    if (next == self)
        return;
    next->resumer = self;
    IF_LINKED(__sanitizer_start_switch_fiber, &self->asan, next->stack, next->stack_size);
    IF_LINKED(__tsan_switch_to_fiber, next->tsan, TSAN_SWITCH_WITHOUT_EDGE);
    simt_fibre_swap(&self->context, &next->context);
    simt_fibre_arrive(self);
}
