/*
 * Quantises a matmul's input to 8 bits, so that quantised weights can use integer dot products.
 *
 * Blocks are as long as the weights' own. Each also carries sums of its values, from which a matmul
 * accounts for the weights' zero point or min without touching each weight. The first three layouts
 * are named after their counterparts in ggml.
 */
#pragma once

/* For q8_0 weights. */
struct input_q8_0 {
    q8_element values[Q8_BLOCK];
    float scale;
    int32_t start; /* what a dot product starts from, to cancel Q8_OFFSET */
};

/* For q4_0, q4_1, q5_0 and q5_1 weights. */
struct input_q8_1 {
    int8_t values[Q8_BLOCK];
    float scale;
    union {
        int32_t start; /* with a zero point: the partial sum that cancels it */
        float sum;     /* with a min: the sum of the values, times the scale */
    };
};

/* For q4_k, q5_k and q6_k alike, so that Q, K and V share their input whatever their formats. */
struct input_q8_k {
    int8_t values[QUANT_BLOCK_MAX];
    int32_t starts[QUANT_GROUPS_MAX]; /* cancel q6_k's zero point, group by group */
    /* For q4_k's and q5_k's mins: each group's sum, as two digits in base SUM_BASE, low first. */
    int8_t sums[2][QUANT_BLOCK_MAX / Q8_BLOCK];
    float scale;
};

enum { SUM_BASE = 128 };

/*
 * For the nibble formats: a segment, whether that is one block or eight. Each eight columns are in
 * the order in which an octet's levels are decoded (nibble_matmul.h).
 */
struct input_segment {
    q8_element values[SEGMENT_COLUMNS]; /* for vi_dot */
    int8_t bytes[SEGMENT_COLUMNS];      /* for vi_dot_levels: even columns, then odd */
    int32_t sums[QUANT_GROUPS_MAX];     /* of each 16 values */
    int32_t starts[2]
                  [Q8_OFFSET ? QUANT_GROUPS_MAX : 2]; /* cancel Q8_OFFSET in groups of 16 and 32 */
    float scales[SEGMENT_COLUMNS / Q8_BLOCK];
};

INLINE size_t input_block_bytes(enum format format)
{
    return format == FORMAT_Q8_0                    ? sizeof(struct input_q8_0)
           : format_shape(format).block == Q8_BLOCK ? sizeof(struct input_q8_1)
                                                    : sizeof(struct input_q8_k);
}

static size_t inputs_bytes(enum format format, int n)
{
    if (format_is_nibble(format))
        return DIV_UP(n, SEGMENT_COLUMNS) * sizeof(struct input_segment);
    return DIV_UP(n, format_shape(format).block) * input_block_bytes(format);
}

/* The scale that q8_quantise() gives a block of `size`, of which only `n` values may exist. */
INLINE float block_scale(const float *in, int n, int size)
{
    vi max = (vi)vf_abs(vf_load_some(in, n, 0));
    for (int i = LANES; i < size; i += LANES) {
        vi magnitude = (vi)vf_abs(vf_load_some(in + i, n - i, 0));
        max = (vi)vf_select(magnitude > max, (vf)magnitude, (vf)max);
    }
    return f32_from_bits(vi_reduce_max(max)) / 127;
}

/* A block's sum in two parts: of each four values, `low` has the first two and `high` the rest. */
struct pair_sums {
    int low, high;
};

/* Rounds a block as q8_quantise() does, into `size` integers of `width` bytes each. */
INLINE struct pair_sums round_values(const float *in, int n, int size, float scale, size_t width,
                                     void *out)
{
    typedef int8_t bytes __attribute__((vector_size(LANES)));
    float inverse = q8_inverse(scale);
    vi sum = {0};
    UNROLL
    for (int i = 0; i < size; i += LANES) {
        vf scaled = vf_load_some(in + i, n - i, 0) * inverse;
        /* Truncating after adding just under a half is roundf. */
        vi rounded = __builtin_convertvector(scaled + vf_signed(0x1.fffffep-2F, scaled), vi);
        rounded &= vf_abs(scaled) < 128; /* A NaN becomes 0; the scale carries it. */
        bytes narrow = __builtin_convertvector(rounded, bytes);
        vh wide = __builtin_convertvector(rounded, vh);
        memcpy((char *)out + i * width, width == 1 ? (void *)&narrow : &wide, LANES * width);
        sum += rounded;
    }
    vu shifts;
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        shifts[lane] = lane & 2 ? 16 : 0;
    int32_t both = vi_reduce_add((vi)((vu)sum << shifts));
    return (struct pair_sums){(int16_t)both, (both - (int16_t)both) >> 16};
}

/* The initial partial sum that turns a dot product with codes into one with codes - zero. */
INLINE int32_t partial_start(struct pair_sums sums, int zero)
{
    if (PARTIAL_BITS == 32)
        return -zero * (sums.low + sums.high);
    return (int32_t)((uint16_t)(-zero * sums.low) | (uint32_t)(-zero * sums.high) << 16);
}

INLINE void round_q8(const float *in, int n, struct input_q8_0 *block)
{
    struct pair_sums sums =
        round_values(in, n, Q8_BLOCK, block->scale, sizeof(q8_element), block->values);
    block->start = -Q8_OFFSET * (sums.low + sums.high);
}

/* Scales first, then rounding: one block's dependency chain is too long to overlap the next's. */
static void quantise_q8_0(const float *in, int n, struct input_q8_0 *blocks)
{
    int n_whole = n / Q8_BLOCK;
    for (int i = 0; i < n_whole; i++)
        blocks[i].scale = block_scale(in + i * Q8_BLOCK, Q8_BLOCK, Q8_BLOCK);
    for (int i = 0; i < n_whole; i++)
        round_q8(in + i * Q8_BLOCK, Q8_BLOCK, &blocks[i]);
    if (n % Q8_BLOCK) {
        blocks[n_whole].scale = block_scale(in + n_whole * Q8_BLOCK, n % Q8_BLOCK, Q8_BLOCK);
        round_q8(in + n_whole * Q8_BLOCK, n % Q8_BLOCK, &blocks[n_whole]);
    }
}

static void quantise_q8_1(enum format format, const float *in, int n, struct input_q8_1 *blocks)
{
    struct block_shape shape = format_shape(format);
    for (int i = 0; i < n; i += Q8_BLOCK)
        blocks[i / Q8_BLOCK].scale = block_scale(in + i, n - i, Q8_BLOCK);
    for (int i = 0; i < n; i += Q8_BLOCK, blocks++) {
        struct pair_sums sums =
            round_values(in + i, n - i, Q8_BLOCK, blocks->scale, 1, blocks->values);
        if (shape.has_min)
            blocks->sum = blocks->scale * (float)(sums.low + sums.high);
        else
            blocks->start = partial_start(sums, shape.zero);
    }
}

static void quantise_q8_k(const float *in, int n, struct input_q8_k *block)
{
    enum { GROUP = QUANT_BLOCK_MAX / QUANT_GROUPS_MAX };
    for (; n > 0; n -= QUANT_BLOCK_MAX, in += QUANT_BLOCK_MAX, block++) {
        block->scale = block_scale(in, n, QUANT_BLOCK_MAX);
        for (int i = 0; i < QUANT_BLOCK_MAX; i += Q8_BLOCK) {
            int sum = 0;
            UNROLL
            for (int at = i; at < i + Q8_BLOCK; at += GROUP) {
                struct pair_sums sums =
                    round_values(in + at, n - at, GROUP, block->scale, 1, block->values + at);
                block->starts[at / GROUP] = partial_start(sums, format_shape(FORMAT_Q6_K).zero);
                sum += sums.low + sums.high;
            }
            int low = sum & (SUM_BASE - 1);
            block->sums[0][i / Q8_BLOCK] = (int8_t)low;
            block->sums[1][i / Q8_BLOCK] = (int8_t)((sum - low) / SUM_BASE);
        }
    }
}

typedef int8_t sixteen_bytes __attribute__((vector_size(16)));

/* Puts the even bytes of each `size` before the odd ones. */
INLINE sixteen_bytes evens_first(sixteen_bytes in, int size)
{
    sixteen_bytes out;
    UNROLL
    for (int i = 0; i < 16; i++)
        out[i] = in[i - i % size + i % (size / 2) * 2 + i % size / (size / 2)];
    return out;
}

static void quantise_segment(const float *in, int n, bool is_one_block, struct input_segment *out)
{
    typedef q8_element sixteen_values __attribute__((vector_size(16 * sizeof(q8_element))));
    float whole = is_one_block ? block_scale(in, n, SEGMENT_COLUMNS) : 0;
    for (int i = 0; i < SEGMENT_COLUMNS; i += Q8_BLOCK)
        out->scales[i / Q8_BLOCK] = is_one_block ? whole : block_scale(in + i, n - i, Q8_BLOCK);
    for (int group = 0, i = 0; group < QUANT_GROUPS_MAX; group++, i += 16) {
        sixteen_bytes bytes;
        struct pair_sums sums =
            round_values(in + i, n - i, 16, out->scales[i / Q8_BLOCK], 1, &bytes);
        out->sums[group] = sums.low + sums.high;
        bytes = evens_first(bytes, 8);
        memcpy(out->bytes + i, &bytes, sizeof bytes);
        sixteen_values values = __builtin_convertvector(
            sizeof(q8_element) == 1 ? bytes : evens_first(bytes, 4), sixteen_values);
        memcpy(out->values + i, &values, sizeof values);
    }
    for (int group = 0; Q8_OFFSET != 0 && group < QUANT_GROUPS_MAX; group++) {
        out->starts[0][group] = -Q8_OFFSET * out->sums[group];
        out->starts[1][group / 2] = -Q8_OFFSET * (out->sums[group] + out->sums[group ^ 1]);
    }
}

static void inputs_quantise(enum format format, const float *in, int n, void *out)
{
    if (format_is_nibble(format))
        for (int i = 0; i < n; i += SEGMENT_COLUMNS)
            quantise_segment(in + i, n - i, format_shape(format).block == SEGMENT_COLUMNS,
                             (struct input_segment *)out + i / SEGMENT_COLUMNS);
    else if (format == FORMAT_Q8_0)
        quantise_q8_0(in, n, out);
    else if (format_shape(format).block == Q8_BLOCK)
        quantise_q8_1(format, in, n, out);
    else
        quantise_q8_k(in, n, out);
}
