/* Stacks that take turns on one thread, in a way that ASan and TSan can follow. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

struct simt_fibre {
#ifdef __x86_64__
    void *context;
#else
    ucontext_t context;
#endif
    struct simt_fibre *resumer;
    const void *stack;
    size_t stack_size;
    void *asan, *tsan;
};

/* A fibre lasts as long as the process. `main` calls simt_fibre_arrive first, and never returns. */
void simt_fibre_create(struct simt_fibre *fibre, void (*main)(void));
void simt_fibre_arrive(struct simt_fibre *self);

/* Makes `fibre` stand for the calling thread. */
void simt_fibre_adopt(struct simt_fibre *fibre);

/* Orders nothing, as far as TSan can tell. */
void simt_fibre_switch(struct simt_fibre *self, struct simt_fibre *next);
