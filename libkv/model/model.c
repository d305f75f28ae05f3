#include "model/model.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/random.h"
#include "model/llama.h"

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

int model_load(const char *folder, const char *chat_template, struct model **out,
               struct error *error)
{
    CLEANUP(model_freep) struct model *model = xcalloc(1, sizeof *model);
    model->folder = xstrdup(folder);
    model->stamp = model_stamp(folder);
    int r;
    if ((r = config_load(folder, &model->config, error)) < 0 ||
        (r = tokenizer_load(folder, &model->tokenizer, error)) < 0 ||
        (r = chat_load(folder, chat_template, &model->chat, error)) < 0)
        return r;

    add_end_tokens(model);
    model->tokenizer_fingerprint = checksum_hex(fingerprint_tokenizer(model->tokenizer));
    model->dialect = dialect_probe(model->chat);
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
    chat_free(model->chat);
    tokenizer_free(model->tokenizer);
    config_free(&model->config);
    free(model->folder);
    free(model);
}

uint64_t model_stamp(const char *folder)
{
    DIR *files = opendir(folder);
    if (!files)
        return 0;
    uint64_t stamp = 0;
    for (struct dirent *entry; (entry = readdir(files));) {
        const char *ending = strrchr(entry->d_name, '.') ?: "";
        struct stat info;
        if ((strcmp(ending, ".json") == 0 || strcmp(ending, ".jinja") == 0 ||
             strcmp(ending, ".safetensors") == 0) &&
            fstatat(dirfd(files), entry->d_name, &info, 0) == 0)
            stamp += random_at(random_at(info.st_ino, info.st_size),
                               random_at(info.st_ctim.tv_sec, info.st_ctim.tv_nsec));
    }
    closedir(files);
    return stamp;
}

bool model_is_end_token(const struct model *model, int32_t token)
{
    for (size_t i = 0; i < model->config.end_tokens.n; i++)
        if (model->config.end_tokens.ids[i] == token)
            return true;
    return false;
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

int model_open_network(const struct model *model, struct network *out, struct error *error)
{
    CLEANUP(safetensors_closep) struct safetensors *files = NULL;
    int r = safetensors_open(model->folder, &files, error);
    if (r < 0)
        return r;
    struct tensor_source source = {has_tensor, get_tensor, files};
    r = llama_build(&model->config, &source, tokenizer_size(model->tokenizer), &out->program,
                    error);
    if (r >= 0)
        out->files = TAKE(files);
    return r;
}

void model_close_network(struct network *network)
{
    program_free(&network->program);
    safetensors_close(TAKE(network->files));
}
