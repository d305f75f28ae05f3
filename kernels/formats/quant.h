/*
 * Block-quantised weights, laid out as GGUF files hold them.
 *
 * A row is cut into blocks. A block has an f16 scale, and a code for each weight: a small unsigned
 * integer, which ggml calls a quant. A K-quant's block of 256 is cut further into groups, each with
 * an integer scale of its own. Every format unpacks to struct quant_block. nibble.h describes the
 * formats whose codes are looked up in a table.
 */
#pragma once

#include "kernels/formats/format.h"

enum { QUANT_BLOCK_MAX = 256, QUANT_GROUPS_MAX = 16 };

/* A matmul sums a row in segments of this many columns: see dot.h. */
enum { SEGMENT_COLUMNS = QUANT_BLOCK_MAX };

struct block_shape {
    int block, block_bytes; /* weights in a block, and its size. A float is a block of one. */
    int bits, zero;         /* a code's stored bits, and the zero point */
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
        SHAPE(Q4_1, 32, 20, 4, 0, 32, true)
        SHAPE(Q2_K, 256, 84, 2, 0, 16, true)
        SHAPE(Q3_K, 256, 110, 3, 0, 16, false)
        SHAPE(IQ4_NL, 32, 18, 4, 0, 32, false)
        SHAPE(MXFP4, 32, 17, 4, 0, 32, false)
        SHAPE(NVFP4, 32, 18, 4, 0, 16, false)
        SHAPE(IQ4_XS, 256, 136, 4, 0, 32, false)
        SHAPE(IQ3_S, 256, 110, 1, 0, 32, false)
        SHAPE(IQ3_XXS, 256, 98, 1, 0, 32, false)
        SHAPE(IQ2_S, 256, 82, 1, 0, 16, false)
        SHAPE(IQ2_XS, 256, 74, 1, 0, 16, false)
        SHAPE(IQ2_XXS, 256, 66, 1, 0, 32, false)
        SHAPE(IQ1_M, 256, 56, 0, 0, 16, false)
        SHAPE(IQ1_S, 256, 50, 0, 0, 32, false)
    }
#undef SHAPE
}

/* clang-format off */
#define FORMAT_NAMES(X) \
    X(F32, "f32") X(F16, "f16") X(BF16, "bf16") X(Q8_0, "q8_0") \
    X(Q4_0, "q4_0") X(Q5_0, "q5_0") X(Q5_1, "q5_1") X(Q4_K, "q4_k") \
    X(Q5_K, "q5_k") X(Q6_K, "q6_k") X(Q4_1, "q4_1") X(Q2_K, "q2_k") \
    X(Q3_K, "q3_k") X(IQ4_NL, "iq4_nl") X(MXFP4, "mxfp4") X(NVFP4, "nvfp4") \
    X(IQ4_XS, "iq4_xs") X(IQ3_S, "iq3_s") X(IQ3_XXS, "iq3_xxs") X(IQ2_S, "iq2_s") \
    X(IQ2_XS, "iq2_xs") X(IQ2_XXS, "iq2_xxs") X(IQ1_M, "iq1_m") X(IQ1_S, "iq1_s")
/* clang-format on */

/* In lower case, as in "q4_k". */
const char *format_name(enum format format);

/* A row's last block is padded. */
static inline size_t format_row_bytes(enum format format, int n_columns)
{
    struct block_shape shape = format_shape(format);
    return ((size_t)n_columns + shape.block - 1) / shape.block * shape.block_bytes;
}

/*
 * Value i, in group g, is  quant_scale(g) * scales[g] * quant_level(codes[i]) - min * mins[g].
 * A block of 32 has 1 for its groups' scales and mins. Without a min, `min` is 0.
 */
struct quant_block {
    uint8_t codes[QUANT_BLOCK_MAX];
    int8_t scales[QUANT_GROUPS_MAX]; /* 0 to 63 in a format with mins */
    uint8_t mins[QUANT_GROUPS_MAX];  /* 0 to 63 */
    uint16_t scale, min;             /* f16; but mxfp4's scale is a bf16, and nvfp4's two E4M3 */
    float factor;                    /* of nvfp4's scales; 1 until the caller sets the tensor's */
};

/* The float by which a group's integers are multiplied. It differs within a block only in nvfp4. */
float quant_scale(enum format format, const struct quant_block *block, int group);

/* Unpacks one block, which may have any alignment. */
void quant_unpack(enum format format, const void *bytes, struct quant_block *out);

/* Dequantises the first `n` values, to the same bits as GGUF's own tools give. */
void quant_decode(enum format format, const struct quant_block *block, int n, float *out);

/* Quantises up to Q8_BLOCK values, padded with zeros, to q8_0 or q4_0. */
void quant_encode(enum format format, const float *values, int n, struct quant_block *out);
