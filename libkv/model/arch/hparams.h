/* The hyperparameters that all families share, checked. A family reads its own keys itself. */
#pragma once

#include "libkv/model/arch/rope.h"

enum { CONTEXT_MAX = 1 << 21, N_VOCAB_MAX = 1 << 22, N_LAYERS_MAX = 1024, MLP_WIDTH_MAX = 1 << 19 };

struct hparams {
    const char *family; /* model_type, or GGUF's architecture; static */
    int n_layers, n_vocab, width, mlp_width;
    int n_experts, n_active_experts, expert_width; /* 0 without hparams_read_experts() */
    struct layer_shape attention;                  /* In a builder, this is the current layer's. */
    int window; /* of the layers that slide; 0 if they see the whole context anyway */
    bool is_sliding[N_LAYERS_MAX];
    float norm_epsilon;
    float norm_offset; /* added to the weights of build_rms_norm() */
    struct rope rope;
    int context;

    /* For a folder. A GGUF file shows these by the tensors that it has. */
    bool ties_embeddings, has_qkv_bias, has_output_bias, has_mlp_bias;
};

/* What transformers' config class assumes where config.json is silent. Zero means Llama's value. */
struct hparam_defaults {
    int n_vocab, n_heads;    /* required */
    int n_kv_heads;          /* one for each head */
    int head_dim;            /* width / heads */
    int context;             /* 2048 */
    double norm_epsilon;     /* 1e-6 */
    double rope_theta;       /* 10000 */
    double original_context; /* none; any other value outranks one among the RoPE parameters */
    double rope_share;       /* partial_rotary_factor: 1 */
    bool ties_embeddings;

    /* These apply to GGUF too. */
    bool has_recurrent_layers; /* which Ollama's files give 0 KV heads */
    bool has_no_dense_mlp;     /* so `intermediate_size` is not read */
    bool has_own_rope;         /* The family reads its RoPE, and calls hparams_set_rope(). */
    bool activation_is_gelu;   /* so `hidden_act` is not read */
    bool layers_differ;       /* The family reads each layer's KV heads, head size and MLP width. */
    double gguf_norm_epsilon; /* required */
};

/* Reads all but the biases and the sliding window, which vary by family. */
void hparams_read(struct key_reader *keys, const struct hparam_defaults *defaults,
                  struct hparams *hp);

/* YaRN lengthens the context. */
void hparams_set_rope(struct hparams *hp, struct rope rope);

/* The names of config.json's keys for the experts, with transformers' defaults. */
struct expert_keys {
    struct {
        const char *name;
        int fallback;
    } count, active, width; /* Without a name, the width is `mlp_width`. */
};

void hparams_read_experts(struct key_reader *keys, struct hparams *hp, struct expert_keys json);

/* Reads `attention_bias` and `mlp_bias`, as Llama has them. */
void hparams_read_biases(struct key_reader *keys, struct hparams *hp);

/*
 * Gives every layer the sliding window, if there is one. In config.json, null means none, and
 * absence means `fallback`.
 */
void hparams_read_window(struct key_reader *keys, struct hparams *hp, int fallback);

/*
 * Reads which layers slide, from `layer_types` or GGUF's pattern. If the model does not say, all do
 * but every `period`th; or, for a period of 0, nothing changes.
 */
void hparams_read_layer_types(struct key_reader *keys, struct hparams *hp, int period);

/* Call it last. A window that the family has not read limits the context instead. */
void hparams_finish_window(struct key_reader *keys, struct hparams *hp);

/* How many entries of `layer_types` contain `word`, or -1 if there is no such list. */
int hparams_count_layers(struct key_reader *keys, const char *word);

/* Qwen's window, which the layers from `max_window_layers` on have. */
void hparams_read_qwen_window(struct key_reader *keys, struct hparams *hp);
