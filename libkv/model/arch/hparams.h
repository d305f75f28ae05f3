/* The hyperparameters that all families share, checked. A family reads its own keys itself. */
#pragma once

#include "libkv/model/arch/rope.h"

enum { CONTEXT_MAX = 1 << 21, N_VOCAB_MAX = 1 << 22, N_LAYERS_MAX = 1024, MLP_WIDTH_MAX = 1 << 19 };

struct hparams {
    const char *family; /* model_type, or GGUF's architecture; static */
    int n_layers, n_vocab, width, mlp_width;
    struct layer_shape attention;
    float norm_epsilon;
    struct rope rope;
    int context; /* never longer than a sliding window, so attention needs no window */

    /* For a folder. A GGUF file shows these by the tensors that it has. */
    bool ties_embeddings, has_qkv_bias, has_output_bias, has_mlp_bias;
};

/* What transformers' config class assumes where config.json is silent. Zero means Llama's value. */
struct hparam_defaults {
    int head_dim;            /* width / heads */
    int context;             /* 2048 */
    double norm_epsilon;     /* 1e-6 */
    double rope_theta;       /* 10000 */
    double original_context; /* none; any other value outranks one among the RoPE parameters */
    bool ties_embeddings;
};

/* Reads all but the biases, and config.json's sliding window, which vary by family. */
void hparams_read(struct key_reader *keys, const struct hparam_defaults *defaults,
                  struct hparams *hp);

/* Reads `attention_bias` and `mlp_bias`, as Llama has them. */
void hparams_read_biases(struct key_reader *keys, struct hparams *hp);

/* Limits the context to `sliding_window`. Null means no window, and absence means `fallback`. */
void hparams_read_window(struct key_reader *keys, struct hparams *hp, double fallback);

/* How many entries of `layer_types` contain `word`, or -1 if there is no such list. */
int hparams_count_layers(struct key_reader *keys, const char *word);

/* As hparams_read_window(), if Qwen's keys give some layer the window. */
void hparams_read_qwen_window(struct key_reader *keys, struct hparams *hp);
