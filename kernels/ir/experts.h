/*
 * The weights of a layer's routed experts, as a model's files store them.
 *
 * An expert is a gated MLP: down(activation(gate(x)) * up(x)). Files store those three projections
 * in several ways. experts_matrix() and experts_read_bias() hide the differences from back ends.
 */
#pragma once

#include "kernels/ir/tensor.h"

enum projection { PROJECTION_GATE, PROJECTION_UP, PROJECTION_DOWN };
enum { N_PROJECTIONS = PROJECTION_DOWN + 1 };

enum gate_up_layout {
    GATE_UP_APART,
    GATE_UP_STACKED,     /* An expert has one matrix: the gate's rows, then the up projection's. */
    GATE_UP_INTERLEAVED, /* The gate has that matrix's even rows. */
};

/* One stored matrix for each expert. */
struct expert_tensors {
    /* One tensor for each expert, all of one format; or one, with each expert's rows in turn. */
    const struct tensor *const *matrices;
    int n_matrices;
    const struct tensor *biases; /* a row for each expert, or NULL */
};

struct experts {
    int n_experts, width, hidden_width;
    enum gate_up_layout gate_up;
    bool transposed; /* Each matrix is stored as [input][output]. Only for float formats. */
    struct expert_tensors stored[N_PROJECTIONS]; /* If gate and up are fused, up's is empty. */
};

/* Whether the tensors have the shapes that the other members give them. */
bool experts_are_valid(const struct experts *experts);

/* The format and the shape of one expert's projection, without data. */
struct tensor experts_shape(const struct experts *experts, enum projection projection);

/*
 * One expert's projection. Rows that are not adjacent in the file are copied to `scratch`, which
 * has experts_scratch_bytes().
 */
struct tensor experts_matrix(const struct experts *experts, enum projection projection, int expert,
                             void *scratch);
size_t experts_scratch_bytes(const struct experts *experts);

/* tensor_release_rows() for all that is stored with these experts' projections. */
void experts_release(const struct experts *experts, enum projection projection, int first, int n);

bool experts_have_bias(const struct experts *experts, enum projection projection);

/* Converts an expert's bias to floats. `out` must have room for twice the projection's outputs. */
void experts_read_bias(const struct experts *experts, enum projection projection, int expert,
                       float *out);

/* The weights in one expert's three matrices. */
static inline uint64_t experts_weights_each(const struct experts *experts)
{
    return (uint64_t)N_PROJECTIONS * experts->width * experts->hidden_width;
}
