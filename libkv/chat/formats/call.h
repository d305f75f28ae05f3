/* The tool calls that a model has generated: whole, or as the deltas in which they are streamed. */
#pragma once

#include "common/base/buf.h"

/* An id is letters and digits. Mistral's templates refuse any other length. */
enum { CALL_ID_SIZE = 9 };

#define CALL_ID_DIGITS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct call_id {
    char text[CALL_ID_SIZE + 1];
};

/* Only a call's first delta has its id and name. In later deltas they are empty and NULL. */
struct call {
    int index; /* among the reply's calls */
    struct call_id id;
    char *name;
    struct buf arguments; /* as the model wrote them, valid JSON or not */
};

/* A zeroed struct is empty. */
struct calls {
    struct call *items;
    size_t n, capacity;
};

/* The low digits of `number` in base 62. */
struct call_id call_id_from(uint64_t number);

void calls_free(struct calls *calls);

/* The last call of the list if it has this index; otherwise appends an empty call that does. */
struct call *calls_at(struct calls *calls, int index);

/* Merges copies of `deltas` into `calls`. */
void calls_append(struct calls *calls, const struct calls *deltas);
