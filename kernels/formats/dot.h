/*
 * The dot product of a row of quantised weights with a row of activations. `cpu` and `cuda` both
 * follow this definition, so a quantised matmul gives the same bits on either, in any batch.
 *
 *   1. The activations are quantised by q8_quantise(), in blocks as long as the weights' blocks.
 *   2. A block's dot product, its groups' scales included, is an exact integer, so its terms may be
 *      summed in any order. So is the dot product of its groups' mins with the activations.
 *   3. The row is cut into segments of SEGMENT_COLUMNS. A segment's sum starts at 0, and takes each
 *      block in column order: dot_add_block(), and then dot_subtract_min() if the format has mins.
 *      In nvfp4, each half of a block has a float scale of its own, and is added by itself.
 *   4. The total starts at 0, and the segments' sums are added to it in column order.
 *   5. A bias is added to the total, and a residual after that.
 *
 * Segments are independent, which lets a GPU split a long row among warps without changing a bit.
 *
 * The including file defines `vf` and its primitives, as for activation.h. The CPU's portable loops
 * are the one exception to equal bits: they serve processors without an FMA instruction, where an
 * exact emulation would cost more than the dot products, so their vf_fma() rounds twice.
 */
#pragma once

#include "kernels/formats/quant.h"

/* `dot` is the block's integer dot product, rounded to a float. */
INLINE vf dot_add_block(vf segment, vf dot, vf weight_scale, float input_scale)
{
    return vf_fma(dot, weight_scale * input_scale, segment);
}

/* `scaled_dot` is the integer dot product with the groups' mins, times the input's scale. */
INLINE vf dot_subtract_min(vf segment, vf scaled_dot, vf weight_min)
{
    return vf_fma(scaled_dot, -weight_min, segment);
}
