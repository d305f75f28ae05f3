/*
 * Each bound is converted to an inclusive decimal, and a number's digits are compared with the
 * bounds' digits as they arrive. Any decimal that parses back to the bound will do, because
 * rounding preserves order.
 */
#include "libkv/grammar/number.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"

/* Numbers this large get no fraction: a double would round it away, perhaps to beyond a bound. */
#define WHOLE_FROM 1e15L
enum { WHOLE_DIGITS_FROM = 16 };

/*
 * An exclusive bound becomes inclusive by moving inwards by this step, unless the range is too
 * narrow. Moving to the very next double would give a bound of many digits.
 */
#define EXCLUSIVE_STEP 1e-15

/* The most digits in a fraction, beyond those of the bounds; and in an exponent. */
enum { FRACTION_DIGITS = 17, EXPONENT_DIGITS = 2 };

/* The part of the number that is being read. ZERO is an integer part that is just "0". */
enum part { START, SIGN, ZERO, WHOLE, FRACTION, EXPONENT_SIGN, EXPONENT };

struct decimal {
    char *text; /* with no sign, exponent or redundant zero */
    int n_whole, n_fraction;
};

/* The range is split by sign, so that each side compares only magnitudes. */
struct number_range {
    struct side {
        struct decimal low, high; /* magnitudes; their text is NULL if the side is empty */
    } sides[2];                   /* non-negative numbers, then negative numbers */
    bool fractions, exponents;
};

/* The magnitude of `value`, with the fewest fraction digits that parse back to the same double. */
static struct decimal decimal_of(long double value)
{
    int n_fraction = 0;
    for (int n_digits = 0; value != floorl(value); n_digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*e", n_digits, (double)value);
        n_fraction = n_digits - (int)strtol(strchr(text, 'e') + 1, NULL, 10);
        if (strtod(text, NULL) == (double)value)
            break;
    }
    char *text = xasprintf("%.*Lf", n_fraction, fabsl(value));
    return (struct decimal){text, (int)strcspn(text, "."), n_fraction};
}

/* The smallest number that a lower bound allows. */
static long double inclusive_minimum(struct bound bound, bool fractions, double step)
{
    long double value = bound.value;
    if (isinf(value))
        return value;
    if (fractions && fabsl(value) < WHOLE_FROM)
        return bound.exclusive ? fmax((double)value + step, nextafter((double)value, INFINITY))
                               : value;
    if (bound.exclusive && value == floorl(value))
        return fmaxl(value + 1, ceill(nextafterl(value, INFINITY)));
    return ceill(value);
}

/* A side with no upper bound gets a generous one, so that every number ends. */
static struct side side_of(long double low, long double high)
{
    if (isinf(high))
        high = fmaxl(INT64_MAX, 100 * low);
    return low <= high ? (struct side){decimal_of(low), decimal_of(high)} : (struct side){0};
}

struct number_range *number_range_new(struct bound low, struct bound high, bool fractions)
{
    struct bound mirrored = {-high.value, high.exclusive};
    long double from = inclusive_minimum(low, fractions, EXCLUSIVE_STEP),
                to = -inclusive_minimum(mirrored, fractions, EXCLUSIVE_STEP);
    if (to - from < 1000 * EXCLUSIVE_STEP) {
        from = inclusive_minimum(low, fractions, 0);
        to = -inclusive_minimum(mirrored, fractions, 0);
    }
    if (from > to || from == INFINITY || to == -INFINITY)
        return NULL;

    struct number_range range = {.fractions = fractions,
                                 .exponents = fractions && isinf(from) && isinf(to)};
    if (to >= 0)
        range.sides[0] = side_of(fmaxl(from, 0), to);
    if (from < 0)
        range.sides[1] = side_of(fmaxl(-to, !fractions), -from);
    return xmemdup(&range, sizeof range);
}

void number_range_free(struct number_range *range)
{
    for (int i = 0; range && i < 2; i++) {
        free(range->sides[i].low.text);
        free(range->sides[i].high.text);
    }
    free(range);
}

/* Extends a comparison by one digit. The first difference decides. */
static int8_t compare(int8_t so_far, int digit, int other)
{
    return (int8_t)(so_far ?: (digit > other) - (digit < other));
}

static bool take_whole_digit(const struct side *side, struct number_state *state, int digit)
{
    int n = state->n_whole++;
    if (state->part == ZERO || !side->low.text || n == side->high.n_whole)
        return false;
    state->part = n == 0 && digit == '0' ? ZERO : WHOLE;
    state->to_low =
        (int8_t)(n < side->low.n_whole ? compare(state->to_low, digit, side->low.text[n]) : 1);
    state->to_high = compare(state->to_high, digit, side->high.text[n]);

    /* The digit is allowed if some length of integer part can still fall between the bounds. */
    int shortest = MAX(state->n_whole, side->low.n_whole + (state->to_low < 0));
    int longest = side->high.n_whole - (state->to_high > 0);
    return shortest <= (state->part == ZERO ? MIN(longest, 1) : longest);
}

static int fraction_digit(const struct decimal *decimal, int index)
{
    return index < decimal->n_fraction ? decimal->text[decimal->n_whole + 1 + index] : '0';
}

static bool take_fraction_digit(const struct side *side, struct number_state *state, int digit)
{
    int n = state->n_later++;
    state->to_low = compare(state->to_low, digit, fraction_digit(&side->low, n));
    state->to_high = compare(state->to_high, digit, fraction_digit(&side->high, n));
    return state->to_low >= 0 && state->to_high <= 0 &&
           n < FRACTION_DIGITS + MAX(side->low.n_fraction, side->high.n_fraction);
}

/* Whether the integer part may end here, given that a fraction can still reach the lower bound. */
static bool has_enough_digits(const struct side *side, const struct number_state *state)
{
    return state->n_whole >= side->low.n_whole && state->to_low >= 0;
}

bool number_may_end(const struct number_range *range, const struct number_state *state)
{
    const struct side *side = &range->sides[state->negative];
    if (state->part < ZERO || (state->part >= FRACTION && state->n_later == 0))
        return false;
    return has_enough_digits(side, state) &&
           (state->to_low > 0 || state->n_later >= side->low.n_fraction);
}

static bool take_digit(const struct side *side, struct number_state *state, int digit)
{
    if (state->part < FRACTION)
        return take_whole_digit(side, state, digit);
    if (state->part == FRACTION)
        return take_fraction_digit(side, state, digit);
    state->part = EXPONENT;
    return state->n_later++ < EXPONENT_DIGITS;
}

bool number_take(const struct number_range *range, struct number_state *state, int byte)
{
    const struct side *side = &range->sides[state->negative];
    if (byte >= '0' && byte <= '9')
        return take_digit(side, state, byte);
    if (byte == '-' && state->part == START) {
        *state = (struct number_state){SIGN, .negative = true};
        return range->sides[1].low.text != NULL;
    }
    if (byte == '.' && (state->part == ZERO || state->part == WHOLE)) {
        state->part = FRACTION;
        state->to_high = (int8_t)(state->n_whole < side->high.n_whole ? -1 : state->to_high);
        return range->fractions && state->n_whole < WHOLE_DIGITS_FROM &&
               has_enough_digits(side, state);
    }
    if (byte == 'e' && state->part <= FRACTION && range->exponents &&
        number_may_end(range, state)) {
        state->part = EXPONENT_SIGN;
        state->n_later = 0;
        return true;
    }
    if ((byte == '-' || byte == '+') && state->part == EXPONENT_SIGN) {
        state->part = EXPONENT;
        return true;
    }
    return false;
}
