#include "daemon/check_config.h"

#include <stdio.h>

#include "common/catalog/catalog.h"
#include "daemon/core/log.h"
#include "libkv/model/model.h"

static int check_model(const char *ref, struct error *error)
{
    CLEANUP(freep) char *path = NULL;
    CLEANUP(model_freep) struct model *model = NULL;
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    int r;
    if ((r = catalog_resolve(ref, &path, error)) < 0 ||
        (r = model_load(path, NULL, &model, error)) < 0)
        return r;
    return model_open_weights(model, CONTEXT_MAX, &weights, error);
}

bool check_config(const struct options *options)
{
    struct error error;
    bool is_good = true;
    for (int i = 0; i < options->n_models; i++) {
        if (check_model(options->models[i], &error) >= 0)
            continue;
        if (options->model_lines[i])
            log_line("%s:%d: model: %s", options->config, options->model_lines[i], error.message);
        else
            log_line("--model: %s", error.message);
        is_good = false;
    }

    /* chat_template_load wants a model's folder, and the root serves as an empty one. */
    CLEANUP(chat_template_freep) struct chat_template *chat = NULL;
    if (options->chat_template &&
        chat_template_load("/", options->chat_template, &chat, &error) < 0) {
        log_line("chat-template: %s", error.message);
        is_good = false;
    }
    if (is_good && options->config)
        printf("%s has no mistakes\n", options->config);
    else if (is_good)
        puts("there is no kvserved.conf, and the flags have no mistakes");
    return is_good;
}
