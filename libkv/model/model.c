#include "libkv/model/model.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "libkv/chat/infill.h"
#include "libkv/grammar/token_trie.h"
#include "libkv/model/arch/llama.h"
#include "libkv/model/load/gguf_keys.h"
#include "libkv/model/load/gguf_shards.h"

struct lazy_token_trie {
    pthread_mutex_t lock;
    struct token_trie *token_trie;
};

/* Some folders list only the end of text, though their template ends each turn otherwise. */
static void add_end_tokens(struct model *model)
{
    static const char *const ends_of_turn[] = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>",
                                               "<end_of_turn>"};
    tokens_add(&model->config.end_tokens, tokenizer_eos(model->tokenizer));
    for (size_t i = 0; i < ARRAY_SIZE(ends_of_turn); i++)
        if (chat_mentions(model->chat, ends_of_turn[i]))
            tokens_add(&model->config.end_tokens,
                       tokenizer_find_added(model->tokenizer, ends_of_turn[i]));
}

static int load_folder(struct model *model, const char *chat_template, struct error *error)
{
    model->weights_path = xstrdup(model->path);
    model->infill = (struct infill_marks){-1, -1, -1, -1, -1, -1};
    int r;
    if ((r = config_load(model->path, &model->config, error)) < 0 ||
        (r = tokenizer_load(model->path, &model->tokenizer, error)) < 0)
        return r;
    return chat_load(model->path, chat_template, &model->chat, error);
}

/* A GGUF file that is named by its own path has no other layer. */
static int open_layers(const char *path, struct ollama_layers *layers, struct gguf_model **gguf,
                       struct config *config, struct error *error)
{
    bool is_manifest = ollama_is_manifest(path);
    int r;
    if (!is_manifest)
        layers->paths[OLLAMA_WEIGHTS] = xstrdup(path);
    else if ((r = ollama_read_layers(path, layers, error)) < 0)
        return error_wrap(error, r, "%s", path);
    if ((r = gguf_model_open(layers->paths[OLLAMA_WEIGHTS], gguf, error)) < 0 ||
        (r = gguf_read_config(*gguf, config, error)) < 0 || !is_manifest)
        return r;
    r = modelfile_apply_parameters(layers, gguf_model_keys(*gguf), config, error);
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}

int model_open_gguf(const char *path, struct gguf_model **gguf, struct config *config,
                    struct error *error)
{
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    return open_layers(path, &layers, gguf, config, error);
}

static int load_gguf(struct model *model, const char *chat_template, struct error *error)
{
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    CLEANUP(gguf_model_closep) struct gguf_model *gguf = NULL;
    int r = open_layers(model->path, &layers, &gguf, &model->config, error);
    if (r < 0)
        return r;
    model->weights_path = xstrdup(layers.paths[OLLAMA_WEIGHTS]);
    const struct gguf *keys = gguf_model_keys(gguf);
    if ((r = tokenizer_load_gguf(keys, &model->tokenizer, error)) < 0 ||
        (r = gguf_read_infill(keys, &model->infill, error)) < 0 ||
        (r = gguf_read_chat(keys, model->tokenizer, chat_template, &model->chat, error)) < 0)
        return r;
    if ((r = modelfile_read_preamble(&layers, &model->preamble, error)) < 0)
        return error_wrap(error, r, "%s", model->path);
    if (layers.has_go_template)
        chat_explain_absence(model->chat, "the model's only chat template is its Modelfile's Go "
                                          "TEMPLATE, and " PACKAGE_NAME " runs only Jinja");

    /* Conversion keeps only one of the ids that generation_config.json lists. */
    static const char *const ends[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                       "<|eot_id|>", "<|eom_id|>"};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        tokens_add(&model->config.end_tokens, tokenizer_find_added(model->tokenizer, ends[i]));
    return 0;
}

int model_load(const char *path, const char *chat_template, struct model **out, struct error *error)
{
    CLEANUP(model_freep) struct model *model = xcalloc(1, sizeof *model);
    model->lazy =
        xmemdup(&(struct lazy_token_trie){.lock = PTHREAD_MUTEX_INITIALIZER}, sizeof *model->lazy);
    model->path = xstrdup(path);
    model->is_gguf = !file_is_folder(path);
    model->stamp = model_stamp(path);
    int r = (model->is_gguf ? load_gguf : load_folder)(model, chat_template, error);
    if (r < 0)
        return r;

    add_end_tokens(model);
    infill_complete_marks(model);
    model->tokenizer_fingerprint = checksum_hex(fingerprint_tokenizer(model->tokenizer));
    model->capabilities = capabilities_probe(model->chat, model->tokenizer);
    model->reasons = tokenizer_find_added(model->tokenizer, REPLY_THINK_CLOSE) >= 0 ||
                     chat_mentions(model->chat, REPLY_THINK_OPEN) ||
                     chat_mentions(model->chat, REPLY_THINK_CLOSE);
    *out = TAKE(model);
    return 0;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    token_trie_free(model->lazy->token_trie);
    free(model->lazy);
    chat_free(model->chat);
    tokenizer_free(model->tokenizer);
    config_free(&model->config);
    preamble_free(&model->preamble);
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

/* Of the layers and not of the manifest, which Ollama rewrites even when nothing has changed. */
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

bool model_is_end_token(const struct model *model, int32_t token)
{
    return tokens_have(&model->config.end_tokens, token);
}

struct tokens model_without_end(const struct model *model, struct tokens ids)
{
    ids.n -= ids.n > 0 && model_is_end_token(model, ids.ids[ids.n - 1]);
    return ids;
}

bool model_has_tokens(const struct model *model, const struct tokens *ids)
{
    for (size_t i = 0; i < ids->n; i++)
        if (ids->ids[i] < 0 || ids->ids[i] >= model->config.n_vocab)
            return false;
    return true;
}

int model_vocab_size(const struct model *model)
{
    return MIN(tokenizer_size(model->tokenizer), model->config.n_vocab);
}

/* As a reply has it. No token may pass for a mark, and none with such a byte could be text. */
static void spell_token(const void *context, int32_t token, bool first, struct buf *out)
{
    const struct model *model = context;
    const char *mark = call_mark(&model->capabilities.syntax, token);
    size_t start = out->size;
    if (mark) {
        buf_add_string(out, mark);
    } else if (!tokenizer_is_special(model->tokenizer, token) &&
               !model_is_end_token(model, token)) {
        tokenizer_decode(model->tokenizer, token, first, out);
        for (size_t i = start; i < out->size; i++)
            if (call_tag_of_mark(out->data[i]) >= 0)
                buf_truncate(out, start);
    }
}

const struct token_trie *model_token_trie(const struct model *model)
{
    struct lazy_token_trie *lazy = model->lazy;
    pthread_mutex_lock(&lazy->lock);
    if (!lazy->token_trie)
        lazy->token_trie = token_trie_new(model_vocab_size(model), spell_token, model);
    pthread_mutex_unlock(&lazy->lock);
    return lazy->token_trie;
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
    int vocab_size = tokenizer_size(model->tokenizer);
    int r = model->is_gguf ? gguf_model_open(model->weights_path, &weights.gguf, error)
                           : safetensors_open(model->weights_path, &weights.files, error);
    if (r < 0)
        return r;
    struct tensor_source source = {has_tensor, get_tensor, weights.files};
    r = model->is_gguf
            ? gguf_model_build(weights.gguf, &model->config, vocab_size, &weights.program, error)
            : llama_build(&model->config, &source, vocab_size, &weights.program, error);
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
