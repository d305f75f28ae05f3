/* AVX-512 for any processor: SIMDe's, with the few instructions that its older releases lack. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

#include "kernels/formats/format.h"

typedef int8_t chars __attribute__((vector_size(16)));

#define LANEWISE(type, expression)   \
    ({                               \
        type lanes;                  \
        for (int i = 0; i < 16; i++) \
            lanes[i] = (expression); \
        lanes;                       \
    })
#define REDUCE(type, vector, expression) \
    ({                                   \
        type lanes = (type)(vector);     \
        for (int i = 1; i < 16; i++)     \
            lanes[0] = (expression);     \
        lanes[0];                        \
    })

/* SIMDe's rounds the product too, where the instruction rounds only once. */
#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps(a, b, c) LANEWISE(vf, fmaf((a)[i], (b)[i], (c)[i]))

#ifndef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(a) LANEWISE(vi, ((chars)(a))[i])
#endif
#ifndef _mm512_i32gather_epi32
#define _mm512_i32gather_epi32(indices, table, scale) LANEWISE(vu, (table)[((vi)(indices))[i]])
#endif
#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps(a) LANEWISE(vf, f16_to_f32(((vh)(a))[i]))
#endif
#ifndef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph(mask, a, rounding) LANEWISE(vh, f16_from_f32((a)[i]))
#endif
#ifndef _mm512_reduce_add_ps
#define _mm512_reduce_add_ps(a) REDUCE(vf, a, lanes[0] + lanes[i])
#endif
#ifndef _mm512_reduce_max_ps
#define _mm512_reduce_max_ps(a) REDUCE(vf, a, MAX(lanes[0], lanes[i]))
#endif
#ifndef _mm512_reduce_add_epi32
#define _mm512_reduce_add_epi32(a) REDUCE(vi, a, lanes[0] + lanes[i])
#endif
#ifndef _mm512_reduce_max_epi32
#define _mm512_reduce_max_epi32(a) REDUCE(vi, a, MAX(lanes[0], lanes[i]))
#endif
/* SIMDe's own rounds twice. */
#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps(a, b, c) LANEWISE(vf, fmaf((a)[i], (b)[i], (c)[i]))
#ifndef _CMP_GE_OQ
#define _CMP_GE_OQ SIMDE_CMP_GE_OQ
#endif
