/*
 * ldmatrix and mma. Each lane puts its part in a buffer, waits for its warp, and takes its result.
 *
 * Which lane holds which element is taken from CuTe, in NVIDIA's CUTLASS: the shapes and strides
 * below are those of include/cute/atom/mma_traits_sm80.hpp and copy_traits_sm75.hpp. Keep them
 * independent of the kernels and of tests/simt, or a misreading of the ISA would agree with itself.
 */
#include <string.h>

#include "tests/ptx/thread.h"

enum { M = 16, N = 8, MAX_K = 32, N_ACCUMULATORS = M * N / SIMT_WARP_SIZE, MAX_MODES = 5 };
enum { ROW_HALVES = 8, MATRIX_HALVES = 64, MAX_MATRICES = 4 }; /* of ldmatrix */

/*
 * A CuTe layout maps lane + 32 * value to an offset. The index is split into digits whose bases are
 * `shape`, with the first digit lowest, and the offset is the digits' dot product with `stride`.
 */
struct layout {
    int shape[MAX_MODES], stride[MAX_MODES];
};

/* Offsets are column-major: m + 16 k in A, n + 8 k in B, and m + 16 n in C. */
static const struct layout c_layout = {{4, 8, 2, 2}, {32, 1, 16, 8}};

enum mma_shape { HALVES_K8, HALVES_K16, BYTES_K16, BYTES_K32, N_MMA_SHAPES };

static const struct {
    struct layout a, b;
} mma_layouts[] = {
    /* SM80_16x8x8_F32F16F16F32_TN and SM80_16x8x16_F32F16F16F32_TN, which bf16 shares */
    [HALVES_K8] = {{{4, 8, 2, 2}, {32, 1, 16, 8}}, {{4, 8, 2}, {16, 1, 8}}},
    [HALVES_K16] = {{{4, 8, 2, 2, 2}, {32, 1, 16, 8, 128}}, {{4, 8, 2, 2}, {16, 1, 8, 64}}},
    /* SM80_16x8x16_S32S8S8S32_TN and SM80_16x8x32_S32S8S8S32_TN, which u8 shares */
    [BYTES_K16] = {{{4, 8, 4, 2}, {64, 1, 16, 8}}, {{4, 8, 4}, {32, 1, 8}}},
    [BYTES_K32] = {{{4, 8, 4, 2, 2}, {64, 1, 16, 8, 256}}, {{4, 8, 4, 2}, {32, 1, 8, 128}}},
};

/*
 * The destinations of SM75_U32x4_LDSM_N and SM75_U16x8_LDSM_T, where values and offsets are bits,
 * and lane l supplies the 128 bits from offset 128 l. The .x1 and .x2 forms are prefixes of these.
 */
static const struct layout ldmatrix_layouts[] = {
    [false] = {{32, 32, 4}, {32, 1, 1024}},
    [true] = {{4, 8, 16, 2, 4}, {256, 16, 1, 128, 1024}},
};

/* The layouts as tables, by lane and value. ldmatrix's are in halves. */
typedef uint16_t offsets[SIMT_WARP_SIZE][M * MAX_K / SIMT_WARP_SIZE];
static offsets a_offsets[N_MMA_SHAPES], b_offsets[N_MMA_SHAPES], c_offsets, ldmatrix_offsets[2];

/* The value of every f16 and bf16. Looking one up is much faster than decoding it. */
static float f16_values[UINT16_MAX + 1], bf16_values[UINT16_MAX + 1];

/* One warp runs at a time, so all warps share the two buffers of simt_block_turn(). */
static struct buffer {
    uint16_t halves[MAX_MATRICES * MATRIX_HALVES];
    double a[M][MAX_K], b[N][MAX_K];
    int16_t a_integers[M][MAX_K], b_integers[N][MAX_K];
} buffers[2];

/* One entry of the table stands for `unit` of the layout's values. */
static void tabulate(offsets table, struct layout layout, int unit)
{
    for (int lane = 0; lane < SIMT_WARP_SIZE; lane++) {
        for (size_t value = 0; value < ARRAY_SIZE(table[0]); value++) {
            int index = lane + SIMT_WARP_SIZE * (int)value * unit, offset = 0;
            for (int i = 0; i < MAX_MODES && layout.shape[i]; index /= layout.shape[i++])
                offset += index % layout.shape[i] * layout.stride[i];
            table[lane][value] = offset / unit;
        }
    }
}

__attribute__((constructor)) static void tabulate_layouts(void)
{
    for (int shape = 0; shape < N_MMA_SHAPES; shape++) {
        tabulate(a_offsets[shape], mma_layouts[shape].a, 1);
        tabulate(b_offsets[shape], mma_layouts[shape].b, 1);
    }
    tabulate(c_offsets, c_layout, 1);
    for (int transposed = 0; transposed < 2; transposed++)
        tabulate(ldmatrix_offsets[transposed], ldmatrix_layouts[transposed], 16);
}

__attribute__((constructor)) static void tabulate_halves(void)
{
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        f16_values[bits] = (float)ptx_decode(PTX_F16, bits);
        bf16_values[bits] = (float)ptx_decode(PTX_BF16, bits);
    }
}

static void wait_for_warp(int line)
{
    if (simt_block_sync_warp(ptx_thread_site(line)) != UINT32_MAX)
        ptx_thread_abort(line, "this instruction needs all 32 lanes");
}

/* This lane's register of one of the matrices in the buffer. */
static uint32_t fragment(const struct buffer *buffer, int matrix, bool transposed)
{
    const uint16_t *at = &ldmatrix_offsets[transposed][ptx_thread_lane()][2 * matrix];
    return buffer->halves[at[0]] | (uint32_t)buffer->halves[at[1]] << 16;
}

void ptx_ldmatrix(uint32_t *d, int n_matrices, bool transposed, uint32_t row, int line)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    int first = ptx_thread_lane() * ROW_HALVES, size = ROW_HALVES * sizeof(uint16_t);
    if (first < n_matrices * MATRIX_HALVES)
        memcpy(&buffer->halves[first], ptx_read(PTX_SHARED, row, size, line), size);
    wait_for_warp(line);
    for (int i = 0; i < n_matrices; i++)
        d[i] = fragment(buffer, i, transposed);
}

uint32_t ptx_movmatrix(uint32_t a, int line)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    memcpy(&buffer->halves[ldmatrix_offsets[false][ptx_thread_lane()][0]], &a, sizeof a);
    wait_for_warp(line);
    return fragment(buffer, 0, true);
}

/*
 * The ISA leaves the order and rounding of the sum open. Truncating it, as tensor cores are known
 * to do, differs from tests/simt, so no test can rely on either choice.
 */
void ptx_mma_float(int k, int type, const uint32_t *a, const uint32_t *b, uint32_t *c, int line)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    enum mma_shape shape = k == 8 ? HALVES_K8 : HALVES_K16;
    const float *values = type == PTX_F16 ? f16_values : bf16_values;
    unsigned lane = ptx_thread_lane();
    for (int i = 0; i < M * k / SIMT_WARP_SIZE; i++) {
        unsigned at = a_offsets[shape][lane][i];
        buffer->a[at % M][at / M] = values[(uint16_t)(a[i / 2] >> i % 2 * 16)];
    }
    for (int i = 0; i < N * k / SIMT_WARP_SIZE; i++) {
        unsigned at = b_offsets[shape][lane][i];
        buffer->b[at % N][at / N] = values[(uint16_t)(b[i / 2] >> i % 2 * 16)];
    }
    wait_for_warp(line);

    for (int i = 0; i < N_ACCUMULATORS; i++) {
        unsigned at = c_offsets[lane][i];
        const double *row = buffer->a[at % M], *column = buffer->b[at / M];
        double even = ptx_decode(PTX_F32, c[i]), odd = 0; /* Two sums fit in one SIMD register. */
        for (int j = 0; j < k; j += 2) {
            even += row[j] * column[j];
            odd += row[j + 1] * column[j + 1];
        }
        c[i] = ptx_encode(PTX_F32 | PTX_RZ, even + odd);
    }
}

/* The sum wraps, as it does without .satfinite. */
void ptx_mma_integer(int k, enum ptx_byte a_type, enum ptx_byte b_type, const uint32_t *a,
                     const uint32_t *b, uint32_t *c, int line)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    enum mma_shape shape = k == 16 ? BYTES_K16 : BYTES_K32;
    unsigned lane = ptx_thread_lane();
    for (int i = 0; i < M * k / SIMT_WARP_SIZE; i++) {
        unsigned at = a_offsets[shape][lane][i];
        buffer->a_integers[at % M][at / M] = ptx_byte_at(a_type, a[i / 4], i % 4);
    }
    for (int i = 0; i < N * k / SIMT_WARP_SIZE; i++) {
        unsigned at = b_offsets[shape][lane][i];
        buffer->b_integers[at % N][at / N] = ptx_byte_at(b_type, b[i / 4], i % 4);
    }
    wait_for_warp(line);

    for (int i = 0; i < N_ACCUMULATORS; i++) {
        unsigned at = c_offsets[lane][i];
        const int16_t *row = buffer->a_integers[at % M], *column = buffer->b_integers[at / M];
        int sum = 0;
        /* A length that is plainly a multiple of 16 lets the compiler vectorise this. */
        for (int j = 0; j < (k & -16); j++)
            sum += row[j] * column[j];
        c[i] += sum;
    }
}
