#include "libkv/chat/formats/call.h"

#include "common/base/alloc.h"

struct call_id call_id_from(uint64_t number)
{
    static const char digits[] = CALL_ID_DIGITS;
    struct call_id id = {0};
    for (int i = 0; i < CALL_ID_SIZE; i++, number /= sizeof digits - 1)
        id.text[i] = digits[number % (sizeof digits - 1)];
    return id;
}

void calls_free(struct calls *calls)
{
    for (size_t i = 0; i < calls->n; i++) {
        free(calls->items[i].name);
        buf_free(&calls->items[i].arguments);
    }
    free(calls->items);
    *calls = (struct calls){0};
}

struct call *calls_at(struct calls *calls, int index)
{
    if (calls->n == 0 || calls->items[calls->n - 1].index != index) {
        GROW(calls->items, calls->capacity, calls->n + 1);
        calls->items[calls->n++] = (struct call){.index = index};
    }
    return &calls->items[calls->n - 1];
}

void calls_append(struct calls *calls, const struct calls *deltas)
{
    for (size_t i = 0; i < deltas->n; i++) {
        const struct call *delta = &deltas->items[i];
        struct call *call = calls_at(calls, delta->index);
        if (delta->name) {
            call->id = delta->id;
            call->name = xstrdup(delta->name);
        }
        buf_add(&call->arguments, delta->arguments.data, delta->arguments.size);
    }
}
