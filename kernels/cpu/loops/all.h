/*
 * Builds the table LOOPS, named ISA, from what the including file has defined:
 *
 *   FLOAT_ROWS, Q8_ROWS,  input rows in a matmul's register tile, for each class of weights;
 *     LOWBIT_ROWS         at most 12
 *   ATTEND_VECTORS        vectors for each query in attention's register tile
 *   q8_element            the integer type that holds an activation for q8_0 weights
 *   Q8_OFFSET             added to q8_0's stored weights, if the dot product wants them unsigned
 *   vi_load_q8            loads a q8_0 weight for each q8_element of a vector
 *   vi_dot                adds to each lane its dot product with one 32-bit word of activations
 *   Q8_PRESCALED          whether vi_dot takes any 16-bit weights, such as a level times a scale
 *   vi_dot_codes          the same for four codes of up to six bits, into a partial sum
 *   vi_dot_levels         the same for four signed bytes, with Q8_OFFSET added
 *   PARTIAL_BITS          32; or 16, if a lane's partial sum is two wrapping 16-bit sums
 *   vi_add_scaled         adds a partial sum, times a small integer, to a 32-bit sum
 *   vi_look_up            replaces each byte, which is below 16, with that byte of a table
 *   vu_gather             loads each lane from its own index
 *   vi_load_bytes         loads a signed byte into each lane
 *   vi_load_nibbles       loads a nibble into each lane's low bits; the other bits are undefined
 *   vf_from_e2m1          decodes each lane's low nibble
 *   vf_fma, vf_max, vf_from_f16, vf_to_f16
 *   vf_reduce_add, vf_reduce_max, vi_reduce_add, vi_reduce_max, vf_any_at_least
 *                         reductions over the lanes, in a fixed order
 */
#pragma once

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/matmul.h"
#include "kernels/cpu/loops/panel.h"
#include "kernels/cpu/loops/recurrent.h"
#include "kernels/cpu/loops/rows.h"

const struct loops LOOPS = {
    .isa = ISA,
    .lanes = LANES,
    .pack_row = panel_pack_row,
    .unpack_row = panel_unpack_row,
    .quantised_bytes = inputs_bytes,
    .quantise = inputs_quantise,
    .matmul = matmul_panels,
    .add = rows_add,
    .mul = rows_mul,
    .scale = rows_scale,
    .add_scaled = rows_add_scaled,
    .gate = rows_gate,
    .activate = rows_activate,
    .softcap = rows_softcap,
    .subtract_mean = rows_subtract_mean,
    .norm = rows_norm,
    .rope = rows_rope,
    .store = page_store,
    .attend = attend,
    .merge = attend_merge,
    .convolve = convolve,
    .delta_rule = delta_rule,
    .max = rows_max,
    .exponentiate = rows_exponentiate,
    .find = rows_find,
};
