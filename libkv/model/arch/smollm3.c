/* SmolLM3: Llama in which every fourth layer has no RoPE (NoPE). */
#include "libkv/model/arch/decoder.h"

/* Despite its name, `no_rope_layers` has 1 for a layer with RoPE. GGUF records neither key. */
static void read_rope_layers(struct key_reader *keys, int n_layers, float *has_rope)
{
    int interval = key_count(keys, JSON_KEY("no_rope_layer_interval"), 4, INT32_MAX);
    for (int i = 0; i < n_layers; i++)
        has_rope[i] = (i + 1) % interval != 0 ? 1 : 0;
    /* A pruned model may keep its longer list. */
    struct key list = JSON_KEY("no_rope_layers");
    int n_listed = (int)MIN(json_length(key_json(keys, list)), N_LAYERS_MAX);
    key_list(keys, list, MAX(n_listed, n_layers), 0, 1, has_rope);
}

/* `use_sliding_window` gives the window to the layers without RoPE. */
static void read_hparams(struct key_reader *keys, struct hparams *hp)
{
    hparams_read_biases(keys, hp);
    if (keys->gguf)
        return;
    float has_rope[N_LAYERS_MAX];
    read_rope_layers(keys, hp->n_layers, has_rope);
    hparams_read_window(keys, hp, 0);
    bool is_on = key_flag(keys, JSON_KEY("use_sliding_window"), false);
    for (int i = 0; i < hp->n_layers; i++)
        hp->is_sliding[i] = is_on && has_rope[i] == 0;
    hparams_read_layer_types(keys, hp, 0);
}

static void build(struct builder *b)
{
    float has_rope[N_LAYERS_MAX];
    read_rope_layers(&b->keys, b->hp.n_layers, has_rope);
    int rope = load_rope(b), x = build_embedding(b);
    while (builder_next_layer(b)) {
        struct attention_block attention =
            load_attention(b, has_rope[b->layer] != 0 ? rope : NO_ROPE);
        x = build_layer(b, attention, load_mlp(b), x);
    }
    build_sample(b, build_logits(b, x));
}

const struct family smollm3_family = {
    .model_type = "smollm3",
    .gguf_architecture = "smollm3",
    .gguf_interleaves_heads = true,
    .defaults = {.context = 32768, .rope_theta = 2e6, .ties_embeddings = true},
    .read_hparams = read_hparams,
    .build = build,
};
