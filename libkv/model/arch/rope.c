/* Every scaling slows some frequencies by `factor`, leaves others, and blends those between. */
#include "libkv/model/arch/rope.h"

double rope_yarn_gain(double factor, double mscale)
{
    return factor <= 1 ? 1 : 0.1 * mscale * log(factor) + 1;
}

static double ramp(double value, double from, double to)
{
    return fmin(fmax((value - from) / (to - from), 0), 1);
}

/* The index of the frequency that makes `turns` in the original context. */
static double index_of_turns(const struct rope *rope, int dim, double turns)
{
    return dim * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

/* From 0 for a frequency that is left alone, to 1 for one that is fully slowed. */
static double slowing(const struct rope *rope, int dim, int index, double frequency)
{
    if (rope->scaling == ROPE_LLAMA3)
        return 1 - ramp(rope->original_context * frequency / (2 * M_PI), rope->low_freq_factor,
                        rope->high_freq_factor);
    if (rope->scaling == ROPE_YARN) {
        double low = index_of_turns(rope, dim, rope->beta_fast);
        double high = index_of_turns(rope, dim, rope->beta_slow);
        low = fmax(rope->truncate ? floor(low) : low, 0);
        high = fmin(rope->truncate ? ceil(high) : high, dim - 1);
        return ramp(index, low, high == low ? high + 0.001 : high);
    }
    return rope->scaling == ROPE_LINEAR;
}

struct rope_table rope_make_table(const struct rope *rope, int dim)
{
    struct rope_table table = {.dim = dim,
                               .gain = rope->scaling == ROPE_YARN ? (float)rope->gain : 1};
    for (int i = 0; i < dim / 2; i++) {
        /* Rounded at the same steps as in training: far positions magnify the last bit. */
        float frequency = 1 / powf((float)rope->theta, (float)(2 * i) / (float)dim);
        double blend = slowing(rope, dim, i, frequency);
        frequency /= rope->divisors[i] != 0 ? rope->divisors[i] : 1;
        table.frequencies[i] = (float)(frequency * (1 - blend + blend / rope->factor));
    }
    return table;
}
