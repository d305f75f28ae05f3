/* Fibres (stackful coroutines) on one thread, annotated so that ASan and TSan can follow them. */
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

/* A switch is not a happens-before edge for TSan, which therefore sees races between fibres. */
void simt_fibre_switch(struct simt_fibre *self, struct simt_fibre *next);
