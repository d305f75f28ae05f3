/* The few macros that every file may use. */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

/* These evaluate an argument twice, so that they stay constant expressions. */
#undef MIN
#undef MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_UP(n, unit) (((n) + (unit)-1) / (unit))
#define ROUND_UP(n, unit) (DIV_UP(n, unit) * (unit))

/* Runs function(&variable) when the variable leaves scope. */
#define CLEANUP(function) __attribute__((cleanup(function)))

/* Defines destructor##p, for CLEANUP on a pointer. Destructors accept NULL. */
#define DEFINE_CLEANUP(type, destructor)                                                \
    __attribute__((unused)) static inline void destructor##p(__typeof__(type) *pointer) \
    {                                                                                   \
        destructor(*pointer);                                                           \
    }

/* Evaluates to the pointer and sets the variable to NULL, which transfers ownership. */
#define TAKE(pointer)                           \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })

static inline void freep(void *pointer)
{
    free(*(void **)pointer);
}

static inline void closep(int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
