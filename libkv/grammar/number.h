/*
 * Matches a JSON number within bounds, one byte at a time. A byte is accepted only if the text is
 * still a prefix of some number within the bounds. The result is within the bounds whether a parser
 * keeps integers exact or rounds to a double.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A long double holds every double and every 64-bit integer. An infinite value means no bound. */
struct bound {
    long double value;
    bool exclusive;
};

struct number_range;

/* The state of a partly read number. A zeroed struct is the start. */
struct number_state {
    uint8_t part; /* an enum part, from number.c */
    uint8_t negative;
    int8_t to_low, to_high;    /* the digits so far against each bound's: -1, 0 or 1 */
    uint16_t n_whole, n_later; /* digits before the point; in the fraction or the exponent */
};

/* NULL if no number is within the bounds. */
struct number_range *number_range_new(struct bound low, struct bound high, bool fractions);
void number_range_free(struct number_range *range);

/* Returns false if the byte is rejected, which leaves `state` invalid. */
bool number_take(const struct number_range *range, struct number_state *state, int byte);
bool number_may_end(const struct number_range *range, const struct number_state *state);
