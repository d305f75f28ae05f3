/*
 * Builds the table LOOPS, named ISA, from what the including file has defined:
 *
 *   FLOAT_ROWS, Q8_ROWS, CODES_ROWS    activation rows in a register tile, at most 12
 *   ATTEND_VECTORS        vectors for each query of an attention tile
 *   q8_input              the integer type that q8_0's activations are held in
 *   Q8_OFFSET             added to stored weights, where the dot product wants them unsigned
 *   vi_load_q8            a 32-bit lane's worth of activations' weights, for LANES rows
 *   vi_dot                adds each lane's dot product with a 32-bit word of the activations
 *   vi_dot_codes          the same for four codes of up to six bits and four bytes, into a partial
 *   PARTIAL_BITS          32; or 16, where a partial is two sums that wrap, one for each byte pair
 *   vi_add_scaled         adds a partial times a small number to a whole sum
 *   vi_load_bytes         a signed byte for each lane
 *   vi_load_nibbles       four bits for each lane, as its lowest; the others may be anything
 *   vf_from_e2m1          of each lane's lowest four bits
 *   vf_fma, vf_max, vf_from_f16, vf_to_f16
 *   vf_sum, vf_peak, vi_sum, vi_peak, vf_any_from    reductions over the lanes, in a fixed order
 */
#pragma once

#include "kernels/cpu/loops/attend.h"
#include "kernels/cpu/loops/multiply.h"
#include "kernels/cpu/loops/panel.h"
#include "kernels/cpu/loops/rows.h"

const struct loops LOOPS = {
    .isa = ISA,
    .lanes = LANES,
    .pack_row = panel_pack_row,
    .unpack_row = panel_unpack_row,
    .quantised_bytes = inputs_bytes,
    .quantise = inputs_quantise,
    .multiply = multiply,
    .add = rows_add,
    .mul = rows_mul,
    .scale = rows_scale,
    .activate = rows_activate,
    .softcap = rows_softcap,
    .subtract_mean = rows_subtract_mean,
    .norm = rows_norm,
    .rope = rows_rope,
    .store = page_store,
    .attend = attend,
    .merge = attend_merge,
    .peak = rows_peak,
    .exponentiate = rows_exponentiate,
    .find = rows_find,
};
