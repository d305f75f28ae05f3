/*
 * What a family's file uses to load tensors and to add operations to a program.
 *
 * A value is an int, as in kernels/ir/op.h. The builder keeps its first failure in `keys.result`.
 * After a failure, loads return NULL and nothing is added, so a family's file checks no errors.
 */
#pragma once

#include "libkv/model/arch/family.h"

enum { NO_LAYER = -1 };

struct builder {
    struct checkpoint *checkpoint;
    struct key_reader keys;
    const struct family *family;
    struct hparams hp; /* with the context that the daemon will allow */
    int layer;         /* whose tensors are loaded, or NO_LAYER */
    struct program program;
};

/* Steps through the layers, as `while (builder_next_layer(b))`. */
bool builder_next_layer(struct builder *b);

/* A module's name in each format, without its layer's prefix and without ".weight" or ".bias". */
struct module {
    const char *hf, *gguf;
};

#define MODULE(hf_name, gguf_name) ((struct module){hf_name, gguf_name})

struct linear {
    const struct tensor *weight, *bias; /* The bias may be NULL. */
};

/* A tensor by its whole name within the layer. A 3-D tensor gives its matrices' rows in turn. */
bool has_tensor(const struct builder *b, struct module name);
const struct tensor *load_tensor(struct builder *b, struct module name, int n_matrices, int n_rows,
                                 int n_columns);

bool has_weight(const struct builder *b, struct module module);

/* A vector is one row. */
const struct tensor *load_weight(struct builder *b, struct module module, int n_rows,
                                 int n_columns);

/* `has_bias` is for a folder. From GGUF, a bias is loaded wherever there is one. */
struct linear load_linear(struct builder *b, struct module module, int n_out, int n_in,
                          bool has_bias);

/* Some of the outputs of a fused projection that has no bias. */
struct linear slice_linear(struct builder *b, const struct tensor *fused, int first, int n_out);

/* Adds any operation, as in `EMIT(b, OP_MUL, .in = x, .in2 = y)`, and returns its value. */
#define EMIT(b, ...) builder_add(b, (struct op){.kind = __VA_ARGS__})
int builder_add(struct builder *b, struct op op);

int build_linear(struct builder *b, struct linear linear, int x);

/* RMSNorm of each group of columns as wide as `weight`: the whole row, or each head. */
int build_rms_norm(struct builder *b, const struct tensor *weight, int x);

/* Of each group of columns, `n` from `first` on. */
int build_view(struct builder *b, int group_size, int first, int n, int x);

/* Adds no operation for a factor of 1. */
int build_scale(struct builder *b, double factor, int x);

/* residual + branch. If the branch has only the rows that are sampled from, so has the sum. */
int build_residual(struct builder *b, int residual, int branch);
