/*
 * Block-quantised weights, laid out as GGUF files hold them.
 *
 * A row is cut into blocks. A block has an f16 scale, and a code for each weight: a small unsigned
 * integer, which ggml calls a quant. A K-quant's block of 256 is cut further into groups, each with
 * an integer scale of its own. Every format unpacks to struct quant_block, from which a back end
 * packs its own layout.
 */
#pragma once

#include "kernels/formats/format.h"

enum { QUANT_BLOCK_MAX = 256, QUANT_GROUPS_MAX = 16 };

/* A matmul sums a row in segments of this many columns: see dot.h. */
enum { SEGMENT_COLUMNS = QUANT_BLOCK_MAX };

struct block_shape {
    int block, block_bytes; /* weights in a block, and its size. A float is a block of one. */
    int bits, zero;         /* the width of a code, and the zero point */
    int group;              /* weights that share a scale */
    bool has_min;           /* Each group has an offset too. */
};

/* A switch and not a table, so that it folds to constants in the kernels. */
HOST_DEVICE struct block_shape format_shape(enum format format)
{
#define SHAPE(format, ...)                        \
    case FORMAT_##format: {                       \
        struct block_shape shape = {__VA_ARGS__}; \
        return shape;                             \
    }
    switch (format) {
    default:
        SHAPE(F32, 1, 4, 32, 0, 1, false)
        SHAPE(F16, 1, 2, 16, 0, 1, false)
        SHAPE(BF16, 1, 2, 16, 0, 1, false)
        SHAPE(Q8_0, 32, 34, 8, 128, 32, false)
        SHAPE(Q4_0, 32, 18, 4, 8, 32, false)
        SHAPE(Q5_0, 32, 22, 5, 16, 32, false)
        SHAPE(Q5_1, 32, 24, 5, 0, 32, true)
        SHAPE(Q4_K, 256, 144, 4, 0, 32, true)
        SHAPE(Q5_K, 256, 176, 5, 0, 32, true)
        SHAPE(Q6_K, 256, 210, 6, 32, 16, false)
    }
#undef SHAPE
}

/* In lower case, as in "q4_k". */
const char *format_name(enum format format);

/* A row's last block is padded. */
static inline size_t format_row_bytes(enum format format, int n_columns)
{
    struct block_shape shape = format_shape(format);
    return ((size_t)n_columns + shape.block - 1) / shape.block * shape.block_bytes;
}

/*
 * Value i, in group g, is  scale * scales[g] * (codes[i] - zero) - min * mins[g].
 * A block of one group has 1 for scales[0] and mins[0]. Without a min, `min` is 0.
 */
struct quant_block {
    uint8_t codes[QUANT_BLOCK_MAX];
    int8_t scales[QUANT_GROUPS_MAX]; /* 0 to 63, but for q6_k's */
    uint8_t mins[QUANT_GROUPS_MAX];  /* 0 to 63 */
    uint16_t scale, min;             /* f16 */
};

/* Unpacks one block, which may have any alignment. */
void quant_unpack(enum format format, const void *bytes, struct quant_block *out);

/* Dequantises the first `n` values, to the same bits as GGUF's own tools give. */
void quant_decode(enum format format, const struct quant_block *block, int n, float *out);

/* Quantises up to Q8_BLOCK values, padded with zeros, to q8_0 or q4_0. */
void quant_encode(enum format format, const float *values, int n, struct quant_block *out);
