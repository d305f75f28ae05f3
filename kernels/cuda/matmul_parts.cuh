/* Divides a matmul's parts (struct matmul_args) among blocks, so that no block spans two parts. */
#pragma once

#include "kernels/cuda/common.cuh"

struct MatmulPart {
    device_matrix matrix;
    float_rows out; /* from the part's first column on */
    int block;      /* counted from the part's first */
};

static inline unsigned count_part_blocks(const matmul_args &a, int block_outputs)
{
    unsigned n = 0;
    for (int i = 0; i < a.n_parts; i++)
        n += blocks_for(a.parts[i].n_rows, block_outputs);
    return n;
}

DEVICE MatmulPart find_part(const matmul_args &a, int block, int block_outputs)
{
    MatmulPart part = {a.parts[0], a.out, block};
    UNROLL
    for (int i = 1; i < MATMUL_PARTS_MAX; i++) {
        if (part.block * block_outputs >= part.matrix.n_rows) {
            part.block -= (part.matrix.n_rows + block_outputs - 1) / block_outputs;
            part.out.data += part.matrix.n_rows;
            part.matrix = a.parts[i];
        }
    }
    return part;
}

/* The rows that a block multiplies: the whole batch, or in a grouped matmul, chunk blockIdx.y. */
DEVICE expert_chunk find_chunk(const matmul_args &a, int n_rows)
{
    return a.n_chunks ? a.chunks[blockIdx.y] : expert_chunk{0, 0, n_rows};
}

DEVICE MatmulPart narrow_to_chunk(MatmulPart part, expert_chunk chunk)
{
    part.matrix.data += chunk.expert * part.matrix.expert_bytes;
    part.out.data += (size_t)chunk.first_row * part.out.stride;
    return part;
}
