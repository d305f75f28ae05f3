/* Routed experts over made-up tensors, for testing back ends. */
#pragma once

#include "kernels/ir/program.h"

struct test_experts_shape {
    int n_experts, n_active; /* 0 for a dense MLP */
    bool has_extras;         /* Biases, scales, the clamp, and a softmax over all the experts. */
};

/* Makes a tensor that outlives the program. `name` is such as "q_proj.bias". */
typedef const struct tensor *tensor_maker(void *context, const char *name, int n_rows,
                                          int n_columns);

/* It serves one OP_EXPERTS, and must outlive the program. */
struct test_experts {
    struct test_experts_shape shape;
    int hidden_width;
    enum activation activation;
    tensor_maker *make_tensor;
    void *context;

    struct experts experts;
    const struct tensor *matrices[N_PROJECTIONS];
};

/*
 * Adds the experts over `in`, and returns their value. The router's logits are looked up by token.
 * They are then equal on every back end, so that no rounding decides a route.
 */
int test_experts_add(struct test_experts *test, struct program *program, int in);
