/* What config.json and generation_config.json say, checked, with transformers' defaults. */
#pragma once

#include "common/base/buf.h"
#include "common/base/error.h"
#include "libkv/model/arch/rope.h"
#include "libkv/model/defaults.h"

enum { CONTEXT_MAX = 1 << 21 };

/* The ids of the control tokens for filling in the middle. Each may be -1. */
struct infill_marks {
    int32_t prefix, suffix, middle; /* Without the last, the suffix goes first. */
    int32_t repository, file, padding;
};

struct config {
    const char *family;
    int n_layers, n_vocab, width, mlp_width;
    struct layer_shape attention;
    bool qkv_bias, output_bias, mlp_bias, qk_norm, tied;
    enum format format; /* that the weights are said to have */
    float norm_epsilon;
    struct rope rope;
    int context;      /* no longer than a sliding window that is in use */
    bool has_num_ctx; /* A Modelfile has made the context shorter than the weights allow. */

    struct defaults defaults;
    struct tokens end_tokens;
};

int config_load(const char *folder, struct config *out, struct error *error);
void config_free(struct config *config);
