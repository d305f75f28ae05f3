/*
 * A small model with random weights, the same on every machine.
 *
 * An attention or MLP that is left out is still computed, so that the fused kernels are the ones
 * that a real model runs, but its output projection is zero.
 */
#pragma once

#include "libkv/selftest/test_experts.h"

enum test_model_part {
    TEST_MODEL_MLP = 1 << 0,
    TEST_MODEL_ATTENTION = 1 << 1,
    TEST_MODEL_ROPE = 1 << 2,
    TEST_MODEL_QK_NORM = 1 << 3,
    TEST_MODEL_BIASES = 1 << 4,
    /*
     * The weights are such that no back end rounds anything on the way to the first layer's keys
     * and values, before RoPE, so all back ends cache the same codes. With no other part, the
     * logits are exact too, so that sampled tokens can be compared.
     */
    TEST_MODEL_EXACT = 1 << 5,
    TEST_MODEL_MIXED = 1 << 6,     /* The matrices are in several quantised formats: see below. */
    TEST_MODEL_EXTRAS = 1 << 7,    /* See struct transformer_spec. */
    TEST_MODEL_RECURRENT = 1 << 8, /* Each layer starts with Gated DeltaNet. */
    TEST_MODEL_SINKS = 1 << 9,
};

/* A mixed model has this many formats: those from `format` on, or from q8_0 on if that is a float.
 */
enum { TEST_MODEL_MIXED_FORMATS = 7 };

struct test_model_shape {
    unsigned parts;
    int n_layers, n_vocab, width;
    struct layer_shape attention;
    int mlp_width; /* 0 for the usual one */
    struct test_experts_shape experts;
};

struct test_model {
    struct test_model_shape shape;
    enum format format;
    struct program program;
    struct tensor tensors[40];
    int n_tensors;
    struct test_experts experts;
};

/*
 * `format` is any but f32. If it is quantised, vectors and exact embeddings are bf16. The program
 * points into *test_model, which must not move.
 */
void test_model_init(struct test_model *test_model, struct test_model_shape shape,
                     enum format format);

/* Makes a tensor that the test model `context` owns. Its name, such as "bias", sets its range. */
const struct tensor *test_model_tensor(void *context, const char *name, int n_rows, int n_columns);

void test_model_destroy(struct test_model *test_model);
