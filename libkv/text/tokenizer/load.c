/* A tokenizer from the files of a Hugging Face folder. */
#include "text/tokenizer/load.h"

#include "base/alloc.h"
#include "base/file.h"

enum { FILE_MAX = 256 << 20 };

static int read_tokenizer(struct load *load, const char *path)
{
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, FILE_MAX, &text, load->error);
    if (r < 0)
        return r;
    if ((r = load_model(load, &text)) == 0 && (r = load_steps(load)) == 0)
        r = load_added(load);
    json_object_put(TAKE(load->root));
    return r < 0 ? error_wrap(load->error, r, "%s", path) : 0;
}

static int read_config(struct load *load, const char *folder)
{
    CLEANUP(json_object_putp) struct json_object *config = NULL;
    CLEANUP(json_object_putp) struct json_object *map = NULL;
    int r = json_load_object(folder, "tokenizer_config.json", false, &config, load->error);
    /* transformers reads the map only for a config from before added_tokens_decoder. */
    if (r == 0 && !json_get(config, "added_tokens_decoder"))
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
    struct load load = {.tokenizer = tokenizer, .error = error};
    int r;
    if ((r = read_tokenizer(&load, path)) < 0 || (r = read_config(&load, folder)) < 0)
        return r;
    if ((r = tokenizer_finish(tokenizer, error)) < 0)
        return error_wrap(error, r, "%s", path);
    *out = TAKE(tokenizer);
    return 0;
}
