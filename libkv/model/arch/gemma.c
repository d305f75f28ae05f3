#include "libkv/model/arch/gemma.h"

void gemma_read_hparams(struct key_reader *keys, struct hparams *hp, int default_window,
                        int default_period)
{
    const char *activation = key_string(keys, JSON_KEY("hidden_activation"), "gelu_pytorch_tanh");
    if (strcmp(activation, "gelu_pytorch_tanh") != 0)
        key_fail(keys, EINVAL, "the activation '%.64s' is not supported", activation);

    /* "vision" lets only an image's tokens see ahead. */
    const char *sees_ahead =
        json_object_get_string(key_json(keys, JSON_KEY("use_bidirectional_attention")));
    if (sees_ahead && strcmp(sees_ahead, "false") != 0 && strcmp(sees_ahead, "vision") != 0)
        key_fail(keys, ENOTSUP, "use_bidirectional_attention makes it a model for embeddings");

    hp->has_qkv_bias = hp->has_output_bias = key_flag(keys, JSON_KEY("attention_bias"), false);
    hparams_read_window(keys, hp, default_window);
    hparams_read_layer_types(keys, hp, keys->gguf && hp->window == 0 ? 1 : default_period);
}

/* RoPE. */

struct json_object *gemma_rope_parameters(struct key_reader *keys, bool is_sliding)
{
    struct json_object *all = key_json(keys, JSON_KEY("rope_parameters"));
    struct json_object *kinds[] = {json_get(all, "full_attention"),
                                   json_get(all, "sliding_attention")};
    bool is_valid = kinds[is_sliding] ? json_object_is_type(kinds[is_sliding], json_type_object)
                                      : !all || kinds[!is_sliding];
    if (!is_valid)
        key_fail(keys, EINVAL, "rope_parameters does not have an object for each type of layer");
    return is_valid ? kinds[is_sliding] : NULL;
}

/* GGUF's keys for scaling are only for the global layers. Ollama has its own names for the bases.
 */
static struct rope read_gguf_rope(struct key_reader *keys, const struct hparams *hp,
                                  bool is_sliding, int head_dim, double theta)
{
    const char *ollama_name = is_sliding ? "rope.local.freq_base" : "rope.global.freq_base";
    theta = key_number(keys, GGUF_KEY(ollama_name), theta, 2, 1e30);
    if (!is_sliding)
        return rope_read(keys, head_dim, hp->context, theta, 0, 1);
    struct rope rope = {ROPE_PLAIN, .factor = 1, .gain = 1};
    rope.dim = key_count(keys, GGUF_KEY("rope.dimension_count_swa"), head_dim, head_dim);
    rope.theta = key_number(keys, GGUF_KEY("rope.freq_base_swa"), theta, 2, 1e30);
    return rope;
}

struct rope gemma_read_rope(struct key_reader *keys, const struct hparams *hp, bool is_sliding,
                            struct json_object *parameters, int head_dim, double default_theta)
{
    struct rope rope;
    if (keys->gguf) {
        rope = read_gguf_rope(keys, hp, is_sliding, head_dim, default_theta);
    } else {
        /* A config that has these parameters alone, as a model with one kind of layer would. */
        CLEANUP(json_object_putp) struct json_object *config = json_object_new_object();
        json_object_object_add(config, "rope_parameters", json_object_get(parameters));
        struct key_reader own = *keys;
        own.json = config;
        rope = rope_read(&own, head_dim, hp->context, default_theta, 0, 1);
        keys->result = own.result;
    }
    if (rope.dim != head_dim || rope.scaling == ROPE_LONGROPE)
        key_fail(keys, ENOTSUP, "%s supports neither LongRoPE nor RoPE on a part of each head",
                 hp->family);
    return rope;
}

void gemma_load_ropes(struct builder *b, struct rope sliding, int *indices)
{
    struct rope_table table = rope_make_table(&sliding, NULL);
    indices[false] = load_rope(b);
    indices[true] = program_add_rope(&b->program, &table);
}

/* Blocks. */

int gemma_build_norm(struct builder *b, struct module module, int x)
{
    return build_rms_norm(b, load_weight(b, module, 1, b->hp.width), x);
}

int gemma_add_attention(struct builder *b, struct attention_block block, int x)
{
    block.q_norm =
        load_weight(b, MODULE("self_attn.q_norm", "attn_q_norm"), 1, b->hp.attention.head_dim);
    struct module norm = MODULE("post_attention_layernorm", "post_attention_norm");
    return build_residual(b, x, gemma_build_norm(b, norm, build_attention(b, block, x)));
}

int gemma_build_mlp(struct builder *b, int x)
{
    struct mlp_block block = load_mlp_without_norm(b);
    block.norm = load_weight(b, MODULE("pre_feedforward_layernorm", "ffn_norm"), 1, b->hp.width);
    block.activation = ACTIVATION_GELU_TANH;
    return build_mlp(b, block, x);
}

int gemma_add_mlp(struct builder *b, int x, int mlp)
{
    struct module norm = MODULE("post_feedforward_layernorm", "post_ffw_norm");
    return build_residual(b, x, gemma_build_norm(b, norm, mlp));
}

double gemma_read_logit_cap(struct key_reader *keys)
{
    return key_number(keys, KEY("final_logit_softcapping", "final_logit_softcapping"), 0, 0, 1e6);
}

void gemma_build_end(struct builder *b, double cap, int x)
{
    x = build_logits(b, x);
    build_sample(b, cap > 0 ? EMIT(b, OP_SOFTCAP, .in = x, .attributes.cap = (float)cap) : x);
}
