/*
 * The sanitizers' interfaces, each NULL unless the program has that sanitizer.
 *
 * The emulator itself is never instrumented. Its fibres share the scheduler's state without
 * synchronising, which TSan would report; and telling TSan that they do would hide the kernels'
 * races.
 */
#pragma once

#include <stddef.h>

#define WEAK __attribute__((weak))

WEAK void __asan_poison_memory_region(const volatile void *start, size_t size);
WEAK void __asan_unpoison_memory_region(const volatile void *start, size_t size);
WEAK void __sanitizer_start_switch_fiber(void **fake_stack, const void *stack, size_t size);
WEAK void __sanitizer_finish_switch_fiber(void *fake_stack, const void **stack, size_t *size);

WEAK void *__tsan_get_current_fiber(void);
WEAK void *__tsan_create_fiber(unsigned flags);
WEAK void __tsan_switch_to_fiber(void *fiber, unsigned flags);
WEAK void __tsan_acquire(void *edge);
WEAK void __tsan_release(void *edge);

enum { TSAN_SWITCH_WITHOUT_EDGE = 1 };

#define IF_LINKED(function, ...) ((function) ? (void)(function)(__VA_ARGS__) : (void)0)
