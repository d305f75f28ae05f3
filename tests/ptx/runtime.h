/*
 * What translated kernels call. The rules in rules/ derive the names of these functions and
 * constants from PTX's opcodes and modifiers.
 *
 * Each call acts for the emulator's running thread. `line` is the instruction's line in the PTX,
 * for messages. Whatever is undefined on a GPU aborts.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The spaces before PTX_GLOBAL are windows: an address is an offset from the window's start. */
enum ptx_space { PTX_SHARED, PTX_LOCAL, PTX_PARAM, PTX_CONST, PTX_GLOBAL, PTX_GENERIC };
enum { PTX_N_WINDOWS = PTX_GLOBAL };

struct ptx_parameter {
    int offset, size;
};

struct ptx_kernel {
    const char *file;
    void (*run_thread)(void);
    const struct ptx_parameter *parameters;
    int n_parameters;
    int max_threads;
    uint32_t sizes[PTX_N_WINDOWS]; /* dynamic shared memory starts at sizes[PTX_SHARED] */
    const uint8_t *constants;
};

/* thread.c */

enum ptx_coordinate { PTX_TID, PTX_NTID, PTX_CTAID, PTX_NCTAID };

uint32_t ptx_coordinate(enum ptx_coordinate which, int axis);
_Noreturn void ptx_trap(int line);

/* Each checks an access's bounds and alignment, and returns the host's pointer. */
const void *ptx_read(enum ptx_space space, uint64_t address, unsigned size, int line);
void *ptx_write(enum ptx_space space, uint64_t address, unsigned size, int line);

uint64_t ptx_to_generic(enum ptx_space space, uint64_t address);
uint64_t ptx_from_generic(enum ptx_space space, uint64_t address);

/* cp.async, which reads `n_read` bytes and fills the rest of `size` with zeros. */
void ptx_copy_start(uint32_t to, uint64_t from, unsigned size, unsigned n_read, int line);
void ptx_copy_commit(void);
void ptx_copy_wait(unsigned n_groups);

/* bits.c, where `width` is 32 or 64 */

enum ptx_byte { PTX_U8, PTX_S8 };

static inline int ptx_byte_at(enum ptx_byte type, uint32_t word, int index)
{
    int byte = word >> 8 * index & 0xff;
    return type == PTX_S8 ? (byte ^ 0x80) - 0x80 : byte;
}

uint32_t ptx_popc(unsigned width, uint64_t a);
uint32_t ptx_clz(unsigned width, uint64_t a);
uint32_t ptx_bfind(unsigned width, uint64_t a);
uint64_t ptx_brev(unsigned width, uint64_t a);
uint64_t ptx_bfe(unsigned width, bool is_signed, uint64_t a, unsigned start, unsigned length);
uint64_t ptx_bfi(uint64_t field, uint64_t base, unsigned start, unsigned length);
uint32_t ptx_prmt(uint32_t low, uint32_t high, uint32_t selectors);
uint32_t ptx_lop3(uint32_t a, uint32_t b, uint32_t c, unsigned table);
uint32_t ptx_dp4a(enum ptx_byte a_type, enum ptx_byte b_type, uint32_t a, uint32_t b, uint32_t c);

/* float.c. Floats are passed as their bits, and a `form` is a type with any of the modifiers. */

enum {
    PTX_F32 = 0,
    PTX_F64 = 1,
    PTX_F16 = 2,
    PTX_BF16 = 3,
    PTX_TYPE_MASK = 3,

    PTX_RN = 0 << 2, /* to nearest, ties to even; the only rounding for arithmetic in f64 */
    PTX_RZ = 1 << 2, /* toward zero */
    PTX_RM = 2 << 2, /* toward minus infinity */
    PTX_RP = 3 << 2, /* toward plus infinity */
    PTX_ROUNDING_MASK = 3 << 2,

    PTX_FTZ = 1 << 4,       /* subnormal sources and results become zeros */
    PTX_SAT = 1 << 5,       /* clamps to [0, 1], and NaN to 0 */
    PTX_RELU = 1 << 6,      /* clamps negative results to 0 */
    PTX_SATFINITE = 1 << 7, /* clamps to the largest finite magnitude */
    PTX_NAN = 1 << 8,       /* min and max return NaN if either source is NaN */
};

enum ptx_outcome { PTX_LESS = 1, PTX_EQUAL = 2, PTX_GREATER = 4, PTX_UNORDERED = 8 };

double ptx_decode(int form, uint64_t bits);
uint64_t ptx_encode(int form, double value);

uint64_t ptx_add(int form, uint64_t a, uint64_t b);
uint64_t ptx_sub(int form, uint64_t a, uint64_t b);
uint64_t ptx_mul(int form, uint64_t a, uint64_t b);
uint64_t ptx_fma(int form, uint64_t a, uint64_t b, uint64_t c);
uint64_t ptx_div(int form, uint64_t a, uint64_t b);
uint64_t ptx_rcp(int form, uint64_t a);
uint64_t ptx_sqrt(int form, uint64_t a);
uint64_t ptx_abs(int form, uint64_t a);
uint64_t ptx_neg(int form, uint64_t a);
uint64_t ptx_min(int form, uint64_t a, uint64_t b);
uint64_t ptx_max(int form, uint64_t a, uint64_t b);
enum ptx_outcome ptx_compare(int form, uint64_t a, uint64_t b);

uint64_t ptx_convert(int to, int from, uint64_t a);
uint64_t ptx_round(int form, uint64_t a); /* to an integral value of the same type */
uint64_t ptx_to_integer(int form, int width, bool is_signed, uint64_t a);
uint64_t ptx_from_signed(int form, int64_t a);
uint64_t ptx_from_unsigned(int form, uint64_t a);

/* approximate.c, for f32 alone */

uint64_t ptx_ex2_approx(int form, uint64_t a);
uint64_t ptx_lg2_approx(int form, uint64_t a);
uint64_t ptx_rcp_approx(int form, uint64_t a);
uint64_t ptx_rsqrt_approx(int form, uint64_t a);
uint64_t ptx_sqrt_approx(int form, uint64_t a);
uint64_t ptx_tanh_approx(int form, uint64_t a);
uint64_t ptx_div_approx(int form, uint64_t a, uint64_t b);

/* warp.c, where `mask` must name all 32 lanes */

enum ptx_shuffle { PTX_UP, PTX_DOWN, PTX_BFLY, PTX_IDX };
enum ptx_reduction { PTX_ADD, PTX_MIN, PTX_MAX };

void ptx_block_barrier(int line);
void ptx_warp_barrier(uint32_t mask, int line);
uint32_t ptx_shuffle(enum ptx_shuffle mode, uint32_t value, uint32_t offset, uint32_t control,
                     uint32_t mask, bool *in_range, int line);
uint32_t ptx_ballot(bool vote, uint32_t mask, int line);
int64_t ptx_reduce(enum ptx_reduction operation, int64_t value, uint32_t mask, int line);

/* matrix.c. The arrays are this lane's fragments, and an mma adds its product to `c`. */

void ptx_ldmatrix(uint32_t *d, int n_matrices, bool transposed, uint32_t row, int line);
uint32_t ptx_movmatrix(uint32_t a, int line);
void ptx_mma_float(int k, int type, const uint32_t *a, const uint32_t *b, uint32_t *c, int line);
void ptx_mma_integer(int k, enum ptx_byte a_type, enum ptx_byte b_type, const uint32_t *a,
                     const uint32_t *b, uint32_t *c, int line);
