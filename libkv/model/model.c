#include "libkv/model/model.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "libkv/chat/infill.h"
#include "libkv/model/arch/family.h"
#include "libkv/model/fingerprint.h"
#include "libkv/model/load/gguf_shards.h"
#include "libkv/model/modelfile.h"

static struct model *model_new(const char *path)
{
    struct model *model = xcalloc(1, sizeof *model);
    chat_model_init(&model->chat);
    model->path = xstrdup(path);
    model->is_gguf = !file_is_folder(path);
    model->stamp = model_stamp(path);
    return model;
}

/*
 * Opens the checkpoint, and reads the hyperparameters and the generation defaults, with any
 * Modelfile applied. The caller frees `layers` and `checkpoint`, even on failure.
 */
static int read_settings(struct model *model, struct ollama_layers *layers,
                         struct checkpoint **checkpoint, struct error *error)
{
    bool is_manifest = model->is_gguf && ollama_is_manifest(model->path);
    int r = is_manifest ? ollama_read_layers(model->path, layers, error) : 0;
    if (r < 0)
        return error_wrap(error, r, "%s", model->path);
    model->weights_path = xstrdup(is_manifest ? layers->paths[OLLAMA_WEIGHTS] : model->path);

    r = model->is_gguf ? checkpoint_open_gguf(model->weights_path, checkpoint, error)
                       : checkpoint_open_folder(model->weights_path, checkpoint, error);
    if (r < 0 || (r = family_read_hparams(*checkpoint, &model->architecture, error)) < 0)
        return r;
    if (!model->is_gguf)
        return defaults_load(model->path, *checkpoint, &model->defaults, error);

    r = defaults_load_gguf(*checkpoint, &model->defaults, error);
    if (r < 0 || !is_manifest)
        return r;
    r = modelfile_apply_parameters(layers, *checkpoint, &model->architecture.context,
                                   &model->defaults, error);
    return r < 0 ? error_wrap(error, r, "%s", model->path) : 0;
}

static int load_chat_from_folder(struct model *model, const char *chat_template,
                                 struct error *error)
{
    int r = tokenizer_load(model->path, &model->chat.tokenizer, error);
    return r < 0 ? r : chat_template_load(model->path, chat_template, &model->chat.template, error);
}

static int load_chat_from_gguf(struct model *model, const struct gguf *keys,
                               const struct ollama_layers *layers, const char *chat_template,
                               struct error *error)
{
    struct chat_model *chat = &model->chat;
    int r;
    if ((r = tokenizer_load_gguf(keys, &chat->tokenizer, error)) < 0 ||
        (r = infill_load_tokens_gguf(keys, &chat->infill, error)) < 0 ||
        (r = chat_template_load_gguf(keys, chat->tokenizer, chat_template, &chat->template,
                                     error)) < 0)
        return r;
    if ((r = modelfile_read_preamble(layers, &chat->preamble, error)) < 0)
        return error_wrap(error, r, "%s", model->path);
    if (layers->has_go_template)
        chat_template_explain_absence(chat->template,
                                      "the model's only chat template is its Modelfile's Go "
                                      "TEMPLATE, and " PACKAGE_NAME " runs only Jinja");

    /* Conversion to GGUF keeps only one of the end tokens that generation_config.json lists. */
    static const char *const ends[] = {
        "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",       "<|eot_id|>", "<|eom_id|>", "<eos>",
        "<end_of_turn>", "<turn|>",         "<|tool_response>", "<|return|>", "<|call|>"};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        tokens_add(&chat->end_tokens, tokenizer_find_added(chat->tokenizer, ends[i]));
    return 0;
}

int model_load(const char *path, const char *chat_template, struct model **out, struct error *error)
{
    CLEANUP(model_freep) struct model *model = model_new(path);
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    CLEANUP(checkpoint_closep) struct checkpoint *checkpoint = NULL;
    int r = read_settings(model, &layers, &checkpoint, error);
    if (r < 0)
        return r;
    r = model->is_gguf ? load_chat_from_gguf(model, gguf_model_keys(checkpoint->gguf), &layers,
                                             chat_template, error)
                       : load_chat_from_folder(model, chat_template, error);
    if (r < 0)
        return r;

    struct chat_model *chat = &model->chat;
    const struct defaults *defaults = &model->defaults;
    for (size_t i = 0; i < defaults->end_tokens.n; i++)
        tokens_add(&chat->end_tokens, defaults->end_tokens.ids[i]);
    chat->tokenizer_fingerprint = checksum_hex(fingerprint_tokenizer(chat->tokenizer));
    chat->n_embeddings = model->architecture.n_vocab;
    chat->forces_bos = model->is_gguf;
    chat->limits = (struct context_limits){model->architecture.context, defaults->has_num_ctx,
                                           defaults->max_total};
    chat_model_finish(chat);
    *out = TAKE(model);
    return 0;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    chat_model_destroy(&model->chat);
    defaults_free(&model->defaults);
    free(model->weights_path);
    free(model->path);
    free(model);
}

bool model_is_at(const struct model *model, const char *path)
{
    CLEANUP(freep) char *own = shards_path(model->path, 0), *other = shards_path(path, 0);
    return strcmp(own ?: model->path, other ?: path) == 0;
}

/* Weights. */

static int build(struct model_weights *weights, struct build_options options,
                 struct model_weights *out, struct error *error)
{
    int r = family_build(weights->checkpoint, options, &weights->program, error);
    if (r < 0)
        return r;
    *out = *weights;
    *weights = (struct model_weights){0};
    return 0;
}

int model_open_weights(const struct model *model, int max_context, struct model_weights *out,
                       struct error *error)
{
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    const char *path = model->weights_path;
    int r = model->is_gguf ? checkpoint_open_gguf(path, &weights.checkpoint, error)
                           : checkpoint_open_folder(path, &weights.checkpoint, error);
    if (r >= 0 && !model->is_gguf)
        r = checkpoint_map_safetensors(weights.checkpoint, path, error);
    struct build_options options = {MIN(max_context, model->architecture.context),
                                    tokenizer_size(model->chat.tokenizer)};
    return r < 0 ? r : build(&weights, options, out, error);
}

int model_open_outline(const char *path, struct hparams *hparams, struct model_weights *out,
                       struct error *error)
{
    CLEANUP(model_freep) struct model *model = model_new(path);
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    int r = read_settings(model, &layers, &weights.checkpoint, error);
    if (r < 0)
        return r;
    *hparams = model->architecture;
    return build(&weights, (struct build_options){hparams->context, hparams->n_vocab}, out, error);
}

void model_close_weights(struct model_weights *weights)
{
    program_free(&weights->program);
    checkpoint_close(TAKE(weights->checkpoint));
}
