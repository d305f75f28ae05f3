#include "libkv/model/model.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "libkv/chat/infill.h"
#include "libkv/model/fingerprint.h"
#include "libkv/model/load/gguf_shards.h"
#include "libkv/model/modelfile.h"
#include "libkv/model/weights.h"

static int load_folder(struct model *model, const char *chat_template, struct error *error)
{
    struct chat_model *chat = &model->chat;
    model->weights_path = xstrdup(model->path);
    int r;
    if ((r = config_load(model->path, &model->architecture, error)) < 0 ||
        (r = defaults_load(model->path, &model->defaults, error)) < 0 ||
        (r = tokenizer_load(model->path, &chat->tokenizer, error)) < 0)
        return r;
    return chat_template_load(model->path, chat_template, &chat->template, error);
}

static int load_gguf(struct model *model, const char *chat_template, struct error *error)
{
    struct chat_model *chat = &model->chat;
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    CLEANUP(gguf_model_closep) struct gguf_model *gguf = NULL;
    int r = model_open_layers(model->path, &layers, &gguf, &model->architecture, &model->defaults,
                              error);
    if (r < 0)
        return r;
    model->weights_path = xstrdup(layers.paths[OLLAMA_WEIGHTS]);
    const struct gguf *keys = gguf_model_keys(gguf);
    if ((r = tokenizer_load_gguf(keys, &chat->tokenizer, error)) < 0 ||
        (r = infill_load_marks_gguf(keys, &chat->infill, error)) < 0 ||
        (r = chat_template_load_gguf(keys, chat->tokenizer, chat_template, &chat->template,
                                     error)) < 0)
        return r;
    if ((r = modelfile_read_preamble(&layers, &chat->preamble, error)) < 0)
        return error_wrap(error, r, "%s", model->path);
    if (layers.has_go_template)
        chat_template_explain_absence(chat->template,
                                      "the model's only chat template is its Modelfile's Go "
                                      "TEMPLATE, and " PACKAGE_NAME " runs only Jinja");

    /* Conversion to GGUF keeps only one of the end tokens that generation_config.json lists. */
    static const char *const ends[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                       "<|eot_id|>", "<|eom_id|>"};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        tokens_add(&chat->end_tokens, tokenizer_find_added(chat->tokenizer, ends[i]));
    return 0;
}

int model_load(const char *path, const char *chat_template, struct model **out, struct error *error)
{
    CLEANUP(model_freep) struct model *model = xcalloc(1, sizeof *model);
    struct chat_model *chat = &model->chat;
    chat_model_init(chat);
    model->path = xstrdup(path);
    model->is_gguf = !file_is_folder(path);
    model->stamp = model_stamp(path);
    int r = (model->is_gguf ? load_gguf : load_folder)(model, chat_template, error);
    if (r < 0)
        return r;

    const struct defaults *defaults = &model->defaults;
    for (size_t i = 0; i < defaults->end_tokens.n; i++)
        tokens_add(&chat->end_tokens, defaults->end_tokens.ids[i]);
    chat->tokenizer_fingerprint = checksum_hex(fingerprint_tokenizer(chat->tokenizer));
    chat->n_embeddings = model->architecture.n_vocab;
    chat->forces_bos = model->is_gguf;
    chat->limits = (struct context_limits){model->architecture.context, defaults->has_num_ctx,
                                           defaults->max_total};
    chat_model_finish(chat);
    model->config = (struct old_config){model->architecture.family, model->architecture.context,
                                        *defaults, chat->end_tokens};
    model->tokenizer = chat->tokenizer;
    model->tokenizer_fingerprint = chat->tokenizer_fingerprint;
    model->capabilities = chat->capabilities;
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

static uint64_t stamp_file(int folder_fd, const char *name)
{
    struct stat info;
    if (fstatat(folder_fd, name, &info, 0) < 0)
        return 0;
    return random_at(random_at(info.st_ino, info.st_size),
                     random_at(info.st_ctim.tv_sec, info.st_ctim.tv_nsec));
}

static uint64_t stamp_gguf(const char *path)
{
    uint64_t stamp = 0;
    for (int i = 0;; i++) {
        CLEANUP(freep) char *shard = shards_path(path, i);
        if (!shard)
            return stamp ?: stamp_file(AT_FDCWD, path);
        stamp += stamp_file(AT_FDCWD, shard);
    }
}

/* Stamps the layers only, since Ollama rewrites a manifest even when nothing has changed. */
static uint64_t stamp_manifest(const char *path)
{
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    if (ollama_read_layers(path, &layers, &(struct error){0}) < 0)
        return 0;
    uint64_t stamp = layers.has_go_template;
    for (int i = 0; i < OLLAMA_N_LAYERS; i++)
        if (layers.paths[i])
            stamp += random_at(stamp_file(AT_FDCWD, layers.paths[i]), i);
    return stamp;
}

static uint64_t stamp_folder(const char *path)
{
    DIR *files = opendir(path);
    if (!files)
        return 0;
    uint64_t stamp = 0;
    for (struct dirent *entry; (entry = readdir(files));) {
        const char *ending = strrchr(entry->d_name, '.') ?: "";
        if (strcmp(ending, ".json") == 0 || strcmp(ending, ".jinja") == 0 ||
            strcmp(ending, ".safetensors") == 0)
            stamp += stamp_file(dirfd(files), entry->d_name);
    }
    closedir(files);
    return stamp;
}

uint64_t model_stamp(const char *path)
{
    if (!file_is_folder(path))
        return ollama_is_manifest(path) ? stamp_manifest(path) : stamp_gguf(path);
    CLEANUP(freep) char *templates = xasprintf("%s/" CHAT_TEMPLATES_FOLDER, path);
    return stamp_folder(path) + stamp_folder(templates);
}

bool model_is_at(const struct model *model, const char *path)
{
    CLEANUP(freep) char *own = shards_path(model->path, 0), *other = shards_path(path, 0);
    return strcmp(own ?: model->path, other ?: path) == 0;
}
