#include "libkv/model/weights.h"

#include "common/base/alloc.h"
#include "libkv/model/arch/llama.h"
#include "libkv/model/load/gguf_keys.h"
#include "libkv/model/model.h"
#include "libkv/model/modelfile.h"

int model_open_layers(const char *path, struct ollama_layers *layers, struct gguf_model **gguf,
                      struct config *config, struct defaults *defaults, struct error *error)
{
    bool is_manifest = ollama_is_manifest(path);
    int r;
    if (!is_manifest)
        layers->paths[OLLAMA_WEIGHTS] = xstrdup(path);
    else if ((r = ollama_read_layers(path, layers, error)) < 0)
        return error_wrap(error, r, "%s", path);
    if ((r = gguf_model_open(layers->paths[OLLAMA_WEIGHTS], gguf, error)) < 0 ||
        (r = gguf_read_config(*gguf, config, error)) < 0)
        return r;
    const struct gguf *keys = gguf_model_keys(*gguf);
    r = defaults_load_gguf(keys, gguf_model_has_weights(*gguf), defaults, error);
    if (r < 0 || !is_manifest)
        return r;
    r = modelfile_apply_parameters(layers, keys, &config->context, defaults, error);
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}

int model_open_gguf(const char *path, struct gguf_model **gguf, struct config *config,
                    struct error *error)
{
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    CLEANUP(defaults_free) struct defaults defaults = {0};
    return model_open_layers(path, &layers, gguf, config, &defaults, error);
}

int model_read_folder(const char *folder, struct config *config, struct error *error)
{
    CLEANUP(defaults_free) struct defaults defaults = {0};
    int r = config_load(folder, config, error);
    return r < 0 ? r : defaults_load(folder, &defaults, error);
}

static bool has_tensor(const void *files, const char *name)
{
    return safetensors_has(files, name);
}

static int get_tensor(const void *files, const char *name, int n_rows, int n_columns,
                      const struct tensor **out, struct error *error)
{
    return safetensors_get(files, name, n_rows, n_columns, out, error);
}

int model_open_weights(const struct model *model, struct model_weights *out, struct error *error)
{
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    int vocab_size = tokenizer_size(model->chat.tokenizer);
    int r = model->is_gguf ? gguf_model_open(model->weights_path, &weights.gguf, error)
                           : safetensors_open(model->weights_path, &weights.files, error);
    if (r < 0)
        return r;
    struct tensor_source source = {has_tensor, get_tensor, weights.files};
    r = model->is_gguf
            ? gguf_model_build(weights.gguf, &model->architecture, vocab_size, &weights.program,
                               error)
            : llama_build(&model->architecture, &source, vocab_size, &weights.program, error);
    if (r < 0)
        return r;
    *out = weights;
    weights = (struct model_weights){0};
    return 0;
}

void model_close_weights(struct model_weights *weights)
{
    program_free(&weights->program);
    safetensors_close(TAKE(weights->files));
    gguf_model_close(TAKE(weights->gguf));
}
