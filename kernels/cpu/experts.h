/*
 * Routed experts on the CPU, as grouped matmuls.
 *
 * A pair is a row of the batch with one of the experts that it is routed to. Pairs are sorted by
 * expert, so that an expert's rows make one matmul, and an expert without rows is never read.
 *
 * The sorted pairs are computed in waves of bounded size, which keeps the scratch memory small and
 * in the cache whatever the batch. A decode step is one wave. Waves go in the order of the experts'
 * numbers, which is also the order of a row's sum, so their boundaries change no bit.
 */
#pragma once

#include "kernels/cpu/attention.h"
#include "kernels/cpu/matrix.h"

/* The weights of one OP_EXPERTS. */
struct packed_experts {
    const struct op *op;
    size_t expert_bytes;
    struct matrix matrices[][N_PROJECTIONS]; /* [expert] */
};

/* Works out the layout, without reading a weight. */
struct packed_experts *packed_experts_new(const struct loops *loops, const struct op *op,
                                          enum weights weights);
void packed_experts_free(struct packed_experts *packed);
size_t packed_experts_bytes(const struct packed_experts *packed);

/* As matrix_pack(). An expert's three matrices are adjacent. */
void packed_experts_pack(struct packed_experts *packed, const struct loops *loops,
                         struct thread_pool *pool, char *memory);

/* One row of an OP_ROUTE over `n_experts`. `scales` may be NULL, and `out` may be `logits`. */
void route_row(const struct loops *loops, const struct op_attributes *attributes,
               const float *logits, const float *scales, int n_experts, float *out);

/* Each has a row for each pair of a wave. */
enum wave_buffer {
    WAVE_GATE_INPUT,
    WAVE_UP_INPUT,
    WAVE_DOWN_INPUT,
    WAVE_GATE,
    WAVE_UP,
    WAVE_DOWN,
    N_WAVE_BUFFERS
};

/* The scratch memory that all the layers' experts share. */
struct waves {
    int max_pairs;                       /* in a wave; 0 for a model without experts */
    size_t widths[N_WAVE_BUFFERS];       /* in floats */
    struct rows buffers[N_WAVE_BUFFERS]; /* for the owner to allocate, with room for whole panels */

    int *pair_rows;         /* [sorted pair] */
    int *pair_of;           /* [row][n_active]: the index among the sorted pairs */
    struct matmul *matmuls; /* [2 * max_pairs] */
};

void waves_init(struct waves *waves, const struct loops *loops, const struct program *program,
                const struct backend_config *config);
void waves_destroy(struct waves *waves);

struct experts_call {
    const struct packed_experts *packed;
    struct rows in[2]; /* as the gate's matmul takes its input, and as the up projection's does */
    struct rows routes, out;
    int n_rows;
};

/* Runs on the thread pool, and waits. */
void waves_run(struct waves *waves, const struct loops *loops, struct thread_pool *pool,
               const struct experts_call *call);
