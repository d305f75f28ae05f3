/*
 * Warp collectives: shuffles, ballots, reductions, ldmatrix and mma. Each lane writes its operands
 * to a buffer, waits for the other lanes, and reads its result.
 *
 * One warp runs at a time, so all share the buffers. The layouts are the PTX ISA's: lane l holds
 * columns 2 (l % 4) and the next, of row l / 4, in each 8 x 8 tile.
 */
#include "kernels/formats/format.h"
#include "tests/simt/block.h"
#include "tests/simt/dot.h"

static struct buffer {
    uint64_t values[SIMT_WARP_SIZE];
    uint32_t votes;
    union {
        uint4 whole_rows[SIMT_WARP_SIZE];
        uint16_t rows[SIMT_WARP_SIZE][8];
    };
    float a[16][16], b[8][16]; /* both with k last */
    int8_t a_s8[16][32], b_s8[8][32];
    uint32_t words[SIMT_WARP_SIZE];
} buffers[2];

static unsigned lane(void)
{
    return threadIdx.x % SIMT_WARP_SIZE;
}

static uint32_t sync_warp(unsigned mask, struct simt_site site)
{
    if (mask != UINT32_MAX)
        simt_block_abort("%s:%d: only the full mask is emulated", site.file, site.line);
    return simt_block_sync_warp(site);
}

static void sync_full_warp(struct simt_site site)
{
    if (simt_block_sync_warp(site) != UINT32_MAX)
        simt_block_abort("%s:%d needs all 32 lanes", site.file, site.line);
}

void simt_warp_barrier(unsigned mask, struct simt_site site)
{
    sync_warp(mask, site);
}

uint64_t simt_warp_shuffle(unsigned mask, uint64_t value, unsigned source, struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    buffer->values[lane()] = value;
    /* What comes from a lane that has returned is undefined: here, NaN. */
    return sync_warp(mask, site) >> source & 1 ? buffer->values[source] : UINT64_MAX;
}

uint32_t simt_warp_ballot(unsigned mask, bool vote, struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    buffer->votes = (buffer->votes & ~(1U << lane())) | (uint32_t)vote << lane();
    uint32_t synced = sync_warp(mask, site);
    return buffer->votes & synced;
}

uint32_t simt_warp_reduce(unsigned mask, uint32_t value, enum simt_reduction reduction,
                          struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    buffer->words[lane()] = value;
    if (sync_warp(mask, site) != UINT32_MAX)
        simt_block_abort("%s:%d needs all 32 lanes", site.file, site.line);
    uint32_t sum = 0, max = 0;
    for (int i = 0; i < SIMT_WARP_SIZE; i++) {
        sum += buffer->words[i];
        max = buffer->words[i] > max ? buffer->words[i] : max;
    }
    return reduction == SIMT_ADD ? sum : max;
}

uint4 simt_warp_load_matrices(uint4 row, bool transposed, struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    buffer->whole_rows[lane()] = row;
    sync_full_warp(site);

    unsigned i = lane() / 4, j = lane() % 4 * 2, out[4];
    for (int m = 0; m < 4; m++) {
        uint16_t(*tile)[8] = &buffer->rows[8 * m];
        out[m] = transposed ? tile[j][i] | (unsigned)tile[j + 1][i] << 16
                            : tile[i][j] | (unsigned)tile[i][j + 1] << 16;
    }
    return (uint4){out[0], out[1], out[2], out[3]};
}

static inline void unpack(float *out, uint32_t pair, bool bf16)
{
    out[0] = bf16 ? bf16_to_f32(pair) : f16_to_f32(pair);
    out[1] = bf16 ? bf16_to_f32(pair >> 16) : f16_to_f32(pair >> 16);
}

float4 simt_warp_mma(float4 c, uint4 a, uint2 b, bool bf16, struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    unsigned i = lane() / 4, j = lane() % 4 * 2;
    unpack(&buffer->a[i][j], a.x, bf16);
    unpack(&buffer->a[i + 8][j], a.y, bf16);
    unpack(&buffer->a[i][j + 8], a.z, bf16);
    unpack(&buffer->a[i + 8][j + 8], a.w, bf16);
    unpack(&buffer->b[i][j], b.x, bf16);
    unpack(&buffer->b[i][j + 8], b.y, bf16);
    sync_full_warp(site);

    c.x += simt_dot(buffer->a[i], buffer->b[j], 16);
    c.y += simt_dot(buffer->a[i], buffer->b[j + 1], 16);
    c.z += simt_dot(buffer->a[i + 8], buffer->b[j], 16);
    c.w += simt_dot(buffer->a[i + 8], buffer->b[j + 1], 16);
    return c;
}

static inline int dot_s8(const int8_t a[32], const int8_t b[32])
{
    int sum = 0;
    for (int k = 0; k < 32; k++)
        sum += a[k] * b[k];
    return sum;
}

/* With bytes, a lane holds four neighbouring columns of each 16. */
int4 simt_warp_mma_s8(int4 c, uint4 a, uint2 b, struct simt_site site)
{
    struct buffer *buffer = &buffers[simt_block_turn()];
    unsigned i = lane() / 4, j = lane() % 4 * 2, k = lane() % 4 * 4;
    memcpy(&buffer->a_s8[i][k], &a.x, 4);
    memcpy(&buffer->a_s8[i + 8][k], &a.y, 4);
    memcpy(&buffer->a_s8[i][k + 16], &a.z, 4);
    memcpy(&buffer->a_s8[i + 8][k + 16], &a.w, 4);
    memcpy(&buffer->b_s8[i][k], &b.x, 4);
    memcpy(&buffer->b_s8[i][k + 16], &b.y, 4);
    sync_full_warp(site);

    c.x += dot_s8(buffer->a_s8[i], buffer->b_s8[j]);
    c.y += dot_s8(buffer->a_s8[i], buffer->b_s8[j + 1]);
    c.z += dot_s8(buffer->a_s8[i + 8], buffer->b_s8[j]);
    c.w += dot_s8(buffer->a_s8[i + 8], buffer->b_s8[j + 1]);
    return c;
}
