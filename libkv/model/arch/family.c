#include "libkv/model/arch/family.h"

#include "libkv/model/arch/builder.h"

#define FAMILY(name) extern const struct family name##_family;
#include "libkv/model/arch/families.inc"
#undef FAMILY

static const struct family *const families[] = {
#define FAMILY(name) &name##_family,
#include "libkv/model/arch/families.inc"
#undef FAMILY
    NULL,
};

static bool equals(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* The family's name in the reader's format, or NULL. */
static const char *name_of(const struct family *family, const struct key_reader *keys)
{
    if (!keys->gguf)
        return family->model_type;
    struct error ignored; /* find_family() reports a bad key. */
    struct gguf_reader reader = {keys->gguf, .error = &ignored};
    bool is_ollamas =
        equals(gguf_string(&reader, "general.architecture", NULL), family->ollama_architecture);
    return is_ollamas ? family->ollama_architecture : family->gguf_architecture;
}

static void refuse_architecture(struct key_reader *keys, const char *name)
{
    CLEANUP(buf_free) struct buf supported = {0};
    for (int i = 0; families[i]; i++)
        if (name_of(families[i], keys))
            buf_printf(&supported, " %s", name_of(families[i], keys));
    key_fail(keys, ENOTSUP, "the architecture '%.64s' is not supported; these are:%s", name,
             buf_string(&supported));
}

/* The transformers class that config.json names, or NULL. */
static const char *read_class(const struct key_reader *keys)
{
    struct json_object *classes = json_get(keys->outer_json ?: keys->json, "architectures");
    return json_length(classes) ? json_object_get_string(json_object_array_get_idx(classes, 0))
                                : NULL;
}

/* NULL after a failure. */
static const struct family *find_family(struct key_reader *keys)
{
    const char *kind = key_string(keys, GGUF_KEY("general.type"), "model");
    if (strcmp(kind, "model") != 0)
        key_fail(keys, ENOTSUP, "it is of the type '%.64s', not a whole model", kind);

    const char *class = read_class(keys);
    const char *name =
        key_string(keys, KEY("model_type", "general.architecture"), class ?: "(none)");
    const struct family *const *row = families;
    while (*row && !equals(name, name_of(*row, keys)))
        row++;

    /* A wrapper may change how its text model runs, so only known ones are accepted. */
    const char *wrapper = json_get_string(keys->outer_json, "model_type");
    if (wrapper && !(*row && equals(wrapper, (*row)->multimodal_type)))
        key_fail(keys, ENOTSUP,
                 "the architecture '%.64s', around a '%.64s' model, is not supported", wrapper,
                 name);
    if (!*row)
        refuse_architecture(keys, name);
    if (class && !strcasestr(class, "ForCausalLM") &&
        !(*row && (*row)->multimodal_type && strcasestr(class, "ForConditionalGeneration")))
        key_fail(keys, EINVAL, "%s is not a model that generates text", class);
    return keys->result < 0 ? NULL : *row;
}

/* GGUF has no reliable key for the size of the vocabulary. */
static int read_gguf_n_vocab(const struct checkpoint *checkpoint)
{
    const struct gguf_tensor *embedding = gguf_model_find(checkpoint->gguf, "token_embd.weight");
    struct error ignored; /* The tokenizer reports a bad list of tokens. */
    struct gguf_reader reader = {gguf_model_keys(checkpoint->gguf), .error = &ignored};
    uint64_t n = embedding ? embedding->dims[1] : gguf_strings(&reader, "tokenizer.ggml.tokens").n;
    return (int)MAX(MIN(n, N_VOCAB_MAX), 1);
}

/* NULL after a failure. */
static const struct family *read_hparams(const struct checkpoint *checkpoint,
                                         struct key_reader *keys, struct hparams *hp)
{
    const struct family *family = find_family(keys);
    if (!family)
        return NULL;
    *hp = (struct hparams){.family = name_of(family, keys)};
    keys->gguf_prefix = hp->family;
    if (checkpoint->gguf)
        hp->n_vocab = read_gguf_n_vocab(checkpoint);
    hparams_read(keys, &family->defaults, hp);
    if (family->read_hparams)
        family->read_hparams(keys, hp);
    hparams_finish_window(keys, hp);
    if (!hp->n_experts && key_number(keys, GGUF_KEY("expert_count"), 0, 0, INFINITY) > 0)
        key_fail(keys, ENOTSUP, "a mixture of experts is not supported for %s", hp->family);
    if (hp->rope.dim != hp->attention.head_dim && !family->allows_partial_rope)
        key_fail(keys, ENOTSUP,
                 "%s puts RoPE on only a part of each head, which %s does not support",
                 key_name(keys, KEY("partial_rotary_factor", "rope.dimension_count")), hp->family);
    return keys->result < 0 ? NULL : family;
}

static bool is_vocabulary_only(const struct checkpoint *checkpoint)
{
    return checkpoint->gguf && !gguf_model_has_weights(checkpoint->gguf);
}

int family_read_hparams(const struct checkpoint *checkpoint, struct hparams *out,
                        struct error *error)
{
    struct key_reader keys = checkpoint_keys(checkpoint, error);
    if (is_vocabulary_only(checkpoint))
        *out =
            (struct hparams){"", .n_vocab = read_gguf_n_vocab(checkpoint), .context = CONTEXT_MAX};
    else
        read_hparams(checkpoint, &keys, out);
    return keys.result;
}

/* GGUF keys and tensors that the family did not read would have changed the result. */
static void refuse_unread(struct builder *b)
{
    const struct unsupported_key arithmetic[] = {
        {.gguf = "attention.clamp_kqv"},          {.gguf = "attention.max_alibi_bias"},
        {.gguf = "attn_logit_softcapping"},       {.gguf = "final_logit_softcapping"},
        {.gguf = "rope.scaling.alpha"},           {.gguf = "embedding_scale", .neutral = 1},
        {.gguf = "residual_scale", .neutral = 1}, {.gguf = "logit_scale", .neutral = 1},
    };
    struct key_reader *keys = &b->keys;
    key_refuse(keys, arithmetic, ARRAY_SIZE(arithmetic));

    double scale = key_number(keys, GGUF_KEY("attention.scale"), 0, 0, INFINITY);
    for (const struct op *op = b->program.ops; op < b->program.ops + b->program.n_ops; op++)
        if (op->kind == OP_ATTENTION && scale > 0 && fabs(scale / op->attributes.factor - 1) > 1e-4)
            key_fail(
                keys, ENOTSUP,
                "%s.attention.scale is %g, which is not supported; use a file without that key",
                keys->gguf_prefix, scale);

    if (keys->result >= 0)
        keys->result = gguf_model_finish(b->checkpoint->gguf, b->hp.family, keys->error);
}

int family_build(struct checkpoint *checkpoint, struct build_options options, struct program *out,
                 struct error *error)
{
    if (is_vocabulary_only(checkpoint))
        return error_set(error, EINVAL, "%s has no weights, only a vocabulary",
                         checkpoint->keys_path);

    CLEANUP(buf_free) struct buf names_read = {0};
    struct builder b = {checkpoint, checkpoint_keys(checkpoint, error), .layer = NO_LAYER};
    b.keys.gguf_names_read = &names_read;
    if (!(b.family = read_hparams(checkpoint, &b.keys, &b.hp)))
        return b.keys.result;
    b.hp.context = MIN(b.hp.context, options.max_context);
    b.program.vocab_size = MIN(b.hp.n_vocab, options.vocab_size);

    b.family->build(&b);
    if (checkpoint->gguf)
        refuse_unread(&b);
    int r = b.keys.result < 0 ? b.keys.result : program_check(&b.program, error);
    if (r < 0)
        program_free(&b.program);
    else
        *out = b.program;
    return r;
}
