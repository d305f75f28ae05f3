/* Loads a tokenizer from the files of a Hugging Face folder. */
#include "libkv/tokenizer/load.h"

#include "common/base/alloc.h"
#include "common/base/file.h"

enum { FILE_MAX = 256 << 20 };

static void load_free(struct load *load)
{
    json_object_put(load->root);
}

static int read_class(struct load *load, const char *folder, const struct json_object *config)
{
    CLEANUP(json_object_putp) struct json_object *model = NULL;
    int r = json_load_object(folder, "config.json", false, &model, load->error);
    if (r < 0)
        return r;
    r = load_class(load, config, model);
    return r < 0 ? error_wrap(load->error, r, "%s/tokenizer_config.json", folder) : 0;
}

static int read_tokenizer(struct load *load, const char *folder, const char *path,
                          const struct json_object *config)
{
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, FILE_MAX, &text, load->error);
    if (r < 0)
        return r;
    if ((r = load_model(load, &text)) < 0)
        return error_wrap(load->error, r, "%s", path);
    if ((r = read_class(load, folder, config)) < 0)
        return r;
    if ((r = load_steps(load)) < 0 || (r = load_added(load)) < 0)
        return error_wrap(load->error, r, "%s", path);
    return 0;
}

static int read_config(struct load *load, const char *folder, struct json_object *config)
{
    CLEANUP(json_object_putp) struct json_object *map = NULL;
    int r = 0;
    /* transformers reads the map only if the config has no added_tokens_decoder. */
    if (!json_get(config, "added_tokens_decoder"))
        r = json_load_object(folder, "special_tokens_map.json", false, &map, load->error);
    if (r < 0)
        return r;
    r = load_config(load, config, map);
    return r < 0 ? error_wrap(load->error, r, "%s/tokenizer_config.json%s", folder,
                              map ? " or special_tokens_map.json" : "")
                 : 0;
}

int tokenizer_load(const char *folder, struct tokenizer **out, struct error *error)
{
    *out = NULL;
    CLEANUP(tokenizer_freep) struct tokenizer *tokenizer = tokenizer_new();
    CLEANUP(freep) char *path = xasprintf("%s/tokenizer.json", folder);
    CLEANUP(load_free) struct load load = {.tokenizer = tokenizer, .error = error};
    CLEANUP(json_object_putp) struct json_object *config = NULL;
    int r;
    if ((r = json_load_object(folder, "tokenizer_config.json", false, &config, error)) < 0 ||
        (r = read_tokenizer(&load, folder, path, config)) < 0 ||
        (r = read_config(&load, folder, config)) < 0)
        return r;
    if ((r = tokenizer_finish(tokenizer, error)) < 0)
        return error_wrap(error, r, "%s", path);
    *out = TAKE(tokenizer);
    return 0;
}
