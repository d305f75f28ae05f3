/* Granite MoE with a shared expert beside the routed ones. GGUF stores it as granitemoe. */
#include "libkv/model/arch/granite.h"

const struct family granite_moe_shared_family = {
    .model_type = "granitemoeshared",
    .read_hparams = granite_moe_read_hparams,
    .build = build_granite_moe,
};
