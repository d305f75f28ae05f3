/*
 * The GEMV, which multiplies float weights by a few rows; cuBLAS does larger batches.
 *
 * It multiplies on the tensor cores, where 8 rows cost no more than one. A dot product may take its
 * columns in any order, so each lane takes neighbouring columns, and no operand passes through
 * shared memory. The order of sums depends on the matrix's shape alone.
 */
#include "kernels/cuda/matmul_parts.cuh"

constexpr int GEMV_WARPS = 8, ROW_LANES = 4, HALF_PANEL = PANEL_ROWS / 2;
constexpr int SLICES_AHEAD = 2; /* that a warp loads before it uses one, to keep bytes in flight */

/* A lane's columns of one row in one slice, as pairs of 16-bit floats. */
struct Pairs {
    static constexpr int N = SLICE_COLUMNS / ROW_LANES / 2;
    uint32_t at[N];
};

/* The columns are two runs of 8, so that each load of the warp is coalesced. */
template <typename Load> DEVICE Pairs load_pairs(const uint16_t *row, unsigned slice, Load load)
{
    const uint4 *runs =
        reinterpret_cast<const uint4 *>(row + slice * SLICE_COLUMNS) + lane_id() % ROW_LANES;
    uint4 a = load(runs), b = load(runs + ROW_LANES);
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

/*
 * Weights are read once, so they are loaded with the streaming hint, __ldcs(). Rows past the
 * matrix's last repeat it, and their outputs are not stored.
 */
DEVICE Pairs load_weights(const device_matrix &m, int row, unsigned slice)
{
    size_t start = (size_t)min(row, m.n_rows - 1) * m.stride;
    return load_pairs(reinterpret_cast<const uint16_t *>(m.data) + start, slice,
                      [](const uint4 *at) { return __ldcs(at); });
}

template <bool F16, int N>
DEVICE void accumulate_slices(float sums[4], const device_matrix &m, int panel, unsigned first,
                              const uint16_t *in)
{
    int row = panel * PANEL_ROWS + lane_id() / ROW_LANES;
    Pairs upper[N], lower[N];
    UNROLL
    for (int s = 0; s < N; s++) {
        upper[s] = load_weights(m, row, first + s);
        lower[s] = load_weights(m, row + HALF_PANEL, first + s);
    }
    if (N > 1)
        __syncwarp(); /* Without this, ptxas delays each load until just before its use. */
    UNROLL
    for (int s = 0; s < N; s++) {
        Pairs x = load_pairs(in, first + s, [](const uint4 *at) { return *at; });
        UNROLL
        for (int p = 0; p < Pairs::N; p += 2) {
            const uint32_t a[4] = {upper[s].at[p], lower[s].at[p], upper[s].at[p + 1],
                                   lower[s].at[p + 1]};
            if constexpr (F16)
                mma_16x8x16(sums, a, x.at[p], x.at[p + 1]);
            else
                mma_16x8x16_bf16(sums, a, x.at[p], x.at[p + 1]);
        }
    }
}

/* This warp's part of a panel's dot products. Warps take turns, SLICES_AHEAD slices at a time. */
template <bool F16>
DEVICE void accumulate_panel(float sums[4], const device_matrix &m, int panel, const uint16_t *in)
{
    unsigned n_slices = m.stride / SLICE_COLUMNS, turn = warp_id();
    UNROLL_NEVER
    for (; turn < n_slices / SLICES_AHEAD; turn += blockDim.x / WARP)
        accumulate_slices<F16, SLICES_AHEAD>(sums, m, panel, turn * SLICES_AHEAD, in);
    UNROLL_NEVER
    for (unsigned slice = turn * SLICES_AHEAD; slice < n_slices; slice++)
        accumulate_slices<F16, 1>(sums, m, panel, slice, in);
}

/*
 * A block multiplies one panel, of any part, with GEMV_ROWS rows of the input. Its warps split the
 * columns, and their sums are added in a fixed order. Neighbouring blocks take the same panel for
 * further rows, and so find it in L2.
 */
static __global__ void __launch_bounds__(GEMV_WARPS *WARP, 2) gemv(matmul_args a, int n_rows)
{
    __shared__ float per_warp[GEMV_WARPS][GEMV_ROWS][PANEL_ROWS];
    int n_row_blocks = (n_rows + GEMV_ROWS - 1) / GEMV_ROWS;
    int first_row = (int)blockIdx.x % n_row_blocks * GEMV_ROWS;
    expert_chunk chunk = find_chunk(a, n_rows);
    n_rows = chunk.n_rows;
    if (first_row >= n_rows)
        return;
    MatmulPart part =
        narrow_to_chunk(find_part(a, (int)blockIdx.x / n_row_blocks, PANEL_ROWS), chunk);

    const uint16_t *in =
        a.in.data + (size_t)(chunk.first_row + min(first_row + lane_id() / ROW_LANES, n_rows - 1)) *
                        a.in.stride;
    float sums[4] = {};
    if (a.in.f16)
        accumulate_panel<true>(sums, part.matrix, part.block, in);
    else
        accumulate_panel<false>(sums, part.matrix, part.block, in);

    UNROLL
    for (int i = 0; i < 4; i++)
        per_warp[warp_id()][lane_id() % 4 * 2 + i % 2][lane_id() / 4 + i / 2 * HALF_PANEL] =
            sums[i];
    __syncthreads();
    int n_sums = min(n_rows - first_row, (int)GEMV_ROWS) * PANEL_ROWS;
    for (int i = (int)threadIdx.x; i < n_sums; i += (int)blockDim.x) {
        int row = i / PANEL_ROWS, output = part.block * PANEL_ROWS + i % PANEL_ROWS;
        float total = 0;
        for (int warp = 0; warp < (int)blockDim.x / WARP; warp++)
            total += per_warp[warp][row][i % PANEL_ROWS];
        if (output < part.matrix.n_rows)
            part.out.data[(size_t)(first_row + row) * part.out.stride + output] = total;
    }
}

cudaError_t kernel_gemv(const matmul_args *args, int n_rows, cudaStream_t stream)
{
    int n_warps = (int)blocks_for(args->in.stride, 2 * SLICES_AHEAD * SLICE_COLUMNS);
    dim3 grid(count_part_blocks(*args, PANEL_ROWS) * blocks_for(n_rows, GEMV_ROWS),
              max(args->n_chunks, 1));
    return launch(gemv, grid, min(n_warps, GEMV_WARPS) * WARP, 0, stream, *args, n_rows);
}
