/*
 * The GEMV, which is the matmul for a batch of a few rows; and dequantising for cuBLAS, which does
 * larger batches.
 *
 * A small batch is bound by reading the weights, so the GEMV reads them in their quantised form,
 * dequantises a tile to bf16 in registers, and multiplies on the tensor cores, where 8 rows cost no
 * more than one. A dot product may take its columns in any order, so each lane takes neighbouring
 * columns, and no operand passes through shared memory. Both paths dequantise to the same bits.
 */
#include "kernels/cuda/panel.cuh"

constexpr int GEMV_WARPS = 8, DEQUANTISE_WARPS = 4, LANE_PAIRS = LANE_COLUMNS / 2;

template <enum format F> struct Format {
    static constexpr enum format value = F;
};

/* Calls `body` with a quantised format as a compile-time constant. */
template <typename Body> DEVICE void with_quantised(enum format format, Body body)
{
    switch (format) {
    case FORMAT_Q8_0:
        return body(Format<FORMAT_Q8_0>{});
    case FORMAT_Q4_0:
        return body(Format<FORMAT_Q4_0>{});
    case FORMAT_Q5_0:
        return body(Format<FORMAT_Q5_0>{});
    case FORMAT_Q5_1:
        return body(Format<FORMAT_Q5_1>{});
    case FORMAT_Q4_K:
        return body(Format<FORMAT_Q4_K>{});
    case FORMAT_Q5_K:
        return body(Format<FORMAT_Q5_K>{});
    default:
        return body(Format<FORMAT_Q6_K>{});
    }
}

/* A lane's columns of one row, as pairs of 16-bit floats. */
struct Pairs {
    uint32_t at[LANE_PAIRS];
};

/* A lane's part of a quantised tile, from each plane of layout.h. */
struct Packed {
    uint32_t low[4], high[4], block[2], group;
};

/* A lane's part of a tile, in 16-bit floats. */
struct Fragment {
    Pairs rows[2];
};

DEVICE void copy_words(uint4 words, uint32_t *out)
{
    out[0] = words.x, out[1] = words.y, out[2] = words.z, out[3] = words.w;
}

DEVICE void copy_words(uint2 words, uint32_t *out)
{
    out[0] = words.x, out[1] = words.y;
}

/* Codes are read once, so they are loaded with the streaming hint, __ldcs(). */
template <enum format F> DEVICE Packed load_packed(const device_matrix &m, int panel, unsigned tile)
{
    block_shape shape = format_shape(F);
    TilePointers at = locate_tile(m, F, panel, tile, lane_id());
    Packed packed = {};
    copy_words(__ldcs(reinterpret_cast<const uint4 *>(at.low)), packed.low);
    if (shape.bits == 8)
        copy_words(__ldcs(reinterpret_cast<const uint4 *>(at.high)), packed.high);
    else if (shape.bits == 6)
        copy_words(__ldcs(reinterpret_cast<const uint2 *>(at.high)), packed.high);
    else if (shape.bits == 5)
        packed.high[0] = __ldcs(at.high);

    if (shape.has_min)
        copy_words(*reinterpret_cast<const uint2 *>(at.block), packed.block);
    else
        packed.block[0] = *reinterpret_cast<const uint32_t *>(at.block);
    if (shape.group < shape.block)
        packed.group = shape.has_min ? *reinterpret_cast<const uint32_t *>(at.group)
                                     : *reinterpret_cast<const uint16_t *>(at.group);
    return packed;
}

/*
 * Returns BIAS plus one byte of `word`, as a float, by placing the byte in BIAS's mantissa. That
 * avoids the slow integer-to-float instruction. BIAS is 2^7 or 2^15, and must exceed the byte.
 */
template <int BIAS> DEVICE float biased_byte(uint32_t word, int byte)
{
    return __uint_as_float(
        __byte_perm(word, __float_as_uint(BIAS), 0x7444 ^ (4 ^ byte) << (BIAS == 128 ? 8 : 4)));
}

/*
 * Each weight takes one FMA, whose offset removes BIAS too. That is exact, except in formats with a
 * min, where the offset is rounded by about 2^-17 of a quantisation step.
 */
template <enum format F> DEVICE Fragment dequantise_tile(const Packed &packed)
{
    constexpr int BIAS = F == FORMAT_Q8_0 ? 32768 : 128;
    block_shape shape = format_shape(F);
    Fragment out;
    UNROLL
    for (int r = 0; r < 2; r++) {
        float scale = f16_to_float((uint16_t)(packed.block[0] >> 16 * r));
        float min = shape.has_min ? f16_to_float((uint16_t)(packed.block[1] >> 16 * r)) : 0;
        if (shape.group < shape.block && shape.has_min) {
            scale *= biased_byte<128>(packed.group, r) - 128;
            min *= biased_byte<128>(packed.group, 2 + r) - 128;
        } else if (shape.group < shape.block) {
            scale *=
                /* q6_k's is signed. */
                biased_byte<32768>(packed.group ^ 0x8080, r) - (32768 + 128);
        }
        float offset = -(float)(BIAS + shape.zero) * scale - min;
        UNROLL
        for (int p = 0; p < LANE_PAIRS; p++) {
            uint32_t codes = quad_at(packed.low, packed.high, shape.bits, r * ROW_QUADS + p / 2);
            out.rows[r].at[p] =
                bf16x2_from_floats(fmaf(biased_byte<BIAS>(codes, p % 2 * 2), scale, offset),
                                   fmaf(biased_byte<BIAS>(codes, p % 2 * 2 + 1), scale, offset));
        }
    }
    return out;
}

/* The grid is (tile / DEQUANTISE_WARPS, panel), with a warp for each tile. */
static __global__ void __launch_bounds__(DEQUANTISE_WARPS *WARP)
    dequantise_panels(device_matrix m, uint16_t *out)
{
    int tile = (int)blockIdx.x * DEQUANTISE_WARPS + warp_id(), panel = (int)blockIdx.y;
    if (tile >= m.stride / COLUMN_UNIT)
        return;
    Fragment values;
    with_quantised(m.format, [&](auto format) {
        constexpr enum format F = decltype(format)::value;
        values = dequantise_tile<F>(load_packed<F>(m, panel, tile));
    });
    UNROLL
    for (int r = 0; r < 2; r++) {
        size_t row = panel * TILE_ROWS + r * HALF_TILE + lane_id() / TILE_RUNS;
        uint4 *to = reinterpret_cast<uint4 *>(out + row * m.stride + tile * COLUMN_UNIT +
                                              lane_id() % TILE_RUNS * LANE_COLUMNS);
        const uint32_t *pairs = values.rows[r].at;
        to[0] = uint4{pairs[0], pairs[1], pairs[2], pairs[3]};
        to[1] = uint4{pairs[4], pairs[5], pairs[6], pairs[7]};
    }
}

cudaError_t kernel_dequantise(device_matrix matrix, uint16_t *bf16, cudaStream_t stream)
{
    dim3 grid(blocks_for(matrix.stride / COLUMN_UNIT, DEQUANTISE_WARPS),
              blocks_for(matrix.n_rows, TILE_ROWS));
    return launch(dequantise_panels, grid, DEQUANTISE_WARPS * WARP, 0, stream, matrix, bf16);
}

/* A warp loads this many tiles before it uses one, to keep enough bytes in flight. */
constexpr int QUANTISED_AHEAD = 4, FLOATS_AHEAD = 2;

/*
 * Loads this lane's columns of a tile from a row of 16-bit floats. With quantised weights they are
 * contiguous, as in layout.h. With float weights they are two runs of 8, so that each load of the
 * warp is coalesced.
 */
template <enum format F, typename Load>
DEVICE Pairs load_pairs(const uint16_t *row, unsigned tile, Load load)
{
    const uint4 *runs = reinterpret_cast<const uint4 *>(row + tile * COLUMN_UNIT);
    unsigned run = lane_id() % TILE_RUNS;
    Pairs pairs;
    UNROLL
    for (int i = 0; i < 2; i++)
        copy_words(load(runs + (format_is_quantised(F) ? 2 * run + i : run + i * TILE_RUNS)),
                   pairs.at + 4 * i);
    return pairs;
}

/* Rows past the matrix's last repeat it, and their outputs are not stored. */
template <enum format F> DEVICE auto load_tile(const device_matrix &m, int panel, unsigned tile)
{
    if constexpr (F != FORMAT_F16 && F != FORMAT_BF16) {
        return load_packed<F>(m, panel, tile);
    } else {
        Fragment values;
        UNROLL
        for (int r = 0; r < 2; r++) {
            size_t row =
                min(panel * TILE_ROWS + r * HALF_TILE + lane_id() / TILE_RUNS, m.n_rows - 1U);
            values.rows[r] =
                load_pairs<F>(reinterpret_cast<const uint16_t *>(m.data) + row * m.stride, tile,
                              [](const uint4 *at) { return __ldcs(at); });
        }
        return values;
    }
}

template <enum format F> DEVICE const Fragment &dequantise_tile(const Fragment &floats)
{
    return floats;
}

template <enum format F, int N>
DEVICE void accumulate_tiles(float sums[4], const device_matrix &m, int panel, unsigned first,
                             const uint16_t *in)
{
    decltype(load_tile<F>(m, panel, first)) loaded[N];
    UNROLL
    for (int t = 0; t < N; t++)
        loaded[t] = load_tile<F>(m, panel, first + t);
    if (N > 1)
        __syncwarp(); /* Without this, ptxas delays each load until just before its use. */
    UNROLL
    for (int t = 0; t < N; t++) {
        Pairs x = load_pairs<F>(in, first + t, [](const uint4 *at) { return *at; });
        const Fragment &w = dequantise_tile<F>(loaded[t]);
        UNROLL
        for (int p = 0; p < LANE_PAIRS; p += 2) {
            const uint32_t a[4] = {w.rows[0].at[p], w.rows[1].at[p], w.rows[0].at[p + 1],
                                   w.rows[1].at[p + 1]};
            if constexpr (F == FORMAT_F16)
                mma_16x8x16(sums, a, x.at[p], x.at[p + 1]);
            else
                mma_16x8x16_bf16(sums, a, x.at[p], x.at[p + 1]);
        }
    }
}

/* This warp's part of a panel's dot products. Warps take turns, AHEAD tiles at a time. */
template <enum format F, int AHEAD>
DEVICE void accumulate_panel(float sums[4], const device_matrix &m, int panel, const uint16_t *in)
{
    unsigned n_tiles = m.stride / COLUMN_UNIT, turn = warp_id();
    UNROLL_NEVER
    for (; turn < n_tiles / AHEAD; turn += blockDim.x / WARP)
        accumulate_tiles<F, AHEAD>(sums, m, panel, turn * AHEAD, in);
    UNROLL_NEVER
    for (unsigned tile = turn * AHEAD; tile < n_tiles; tile++)
        accumulate_tiles<F, 1>(sums, m, panel, tile, in);
}

/*
 * A block multiplies one panel, of any part, with GEMV_ROWS rows of the input. Its warps split the
 * columns, and their sums are added in a fixed order. Neighbouring blocks take the same panel for
 * further rows, and so find it in L2.
 */
static __global__ void __launch_bounds__(GEMV_WARPS *WARP, 2) gemv(matmul_args a, int n_rows)
{
    __shared__ float per_warp[GEMV_WARPS][GEMV_ROWS][TILE_ROWS];
    int n_chunks = (n_rows + GEMV_ROWS - 1) / GEMV_ROWS;
    int first_row = (int)blockIdx.x % n_chunks * GEMV_ROWS, panel = (int)blockIdx.x / n_chunks;
    device_matrix m = a.parts[0];
    float *out = a.out.data;
    UNROLL
    for (int i = 1; i < MATMUL_PARTS_MAX; i++) {
        if (panel * TILE_ROWS >= m.n_rows) {
            panel -= (m.n_rows + TILE_ROWS - 1) / TILE_ROWS;
            out += m.n_rows;
            m = a.parts[i];
        }
    }

    const uint16_t *in =
        a.in.data + (size_t)min(first_row + lane_id() / 4, n_rows - 1) * a.in.stride;
    float sums[4] = {};
    if (m.format == FORMAT_BF16)
        accumulate_panel<FORMAT_BF16, FLOATS_AHEAD>(sums, m, panel, in);
    else if (m.format == FORMAT_F16)
        accumulate_panel<FORMAT_F16, FLOATS_AHEAD>(sums, m, panel, in);
    else
        with_quantised(m.format, [&](auto format) {
            accumulate_panel<decltype(format)::value, QUANTISED_AHEAD>(sums, m, panel, in);
        });

    UNROLL
    for (int i = 0; i < 4; i++)
        per_warp[warp_id()][lane_id() % 4 * 2 + i % 2][lane_id() / 4 + i / 2 * HALF_TILE] = sums[i];
    __syncthreads();
    int n_sums = min(n_rows - first_row, (int)GEMV_ROWS) * TILE_ROWS;
    for (int i = (int)threadIdx.x; i < n_sums; i += (int)blockDim.x) {
        int row = i / TILE_ROWS, output = panel * TILE_ROWS + i % TILE_ROWS;
        float total = 0;
        for (int warp = 0; warp < (int)blockDim.x / WARP; warp++)
            total += per_warp[warp][row][i % TILE_ROWS];
        if (output < m.n_rows)
            out[(size_t)(first_row + row) * a.out.stride + output] = total;
    }
}

cudaError_t kernel_gemv(const matmul_args *args, int n_rows, cudaStream_t stream)
{
    unsigned n_panels = 0;
    for (int i = 0; i < args->n_parts; i++)
        n_panels += blocks_for(args->parts[i].n_rows, TILE_ROWS);
    int n_warps = (int)blocks_for(args->in.stride, QUANTISED_AHEAD * COLUMN_UNIT);
    return launch(gemv, n_panels * blocks_for(n_rows, GEMV_ROWS), min(n_warps, GEMV_WARPS) * WARP,
                  0, stream, *args, n_rows);
}
