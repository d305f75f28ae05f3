/*
 * A JSON number within bounds, read a byte at a time. A byte is taken only if some number within
 * them starts so. That holds whether its reader keeps integers exact or rounds to a double.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A long double holds every double and every 64-bit integer. It is infinite for no bound. */
struct bound {
    long double value;
    bool exclusive;
};

struct number_range;

/* How far a number has come. A zeroed one is at its start. */
struct number_state {
    uint8_t part, negative;
    int8_t to_low, to_high;    /* its digits so far, compared with those of the bounds */
    uint16_t n_whole, n_later; /* digits before the point; and of the fraction or the exponent */
};

/* NULL if it would be empty. */
struct number_range *number_range_new(struct bound low, struct bound high, bool fractions);
void number_range_free(struct number_range *range);

/* If it returns false, the state is of no more use. */
bool number_take(const struct number_range *range, struct number_state *state, int byte);
bool number_may_end(const struct number_range *range, const struct number_state *state);
