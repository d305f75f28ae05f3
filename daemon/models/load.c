#include "daemon/models/load.h"

#include <errno.h>
#include <malloc.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/units.h"
#include "common/base/utf8.h"
#include "common/catalog/catalog.h"
#include "daemon/core/log.h"

static bool is_loaded_from(const struct served_model *served, const char *path)
{
    return model_is_at(served->model, path) &&
           (served->ignores_file_changes || served->model->stamp == model_stamp(path));
}

bool load_is_stale(const struct served_model *served, const char *name)
{
    if (served->ignores_file_changes)
        return false;
    CLEANUP(freep) char *path = NULL;
    struct error ignored;
    return catalog_resolve(name ?: served->name, &path, &ignored) < 0 ||
           !is_loaded_from(served, path);
}

static int load_tokenizer(struct load *load)
{
    CLEANUP(freep) char *path = NULL;
    int r = catalog_resolve(load->name, &path, &load->error);
    if (r < 0)
        return r;
    int n_loaded = 0;
    list_for_each (struct served_model, served, load->loaded, link) {
        n_loaded++;
        if (is_loaded_from(served, path))
            load->served = served;
    }
    if (load->served)
        return 0;
    if (n_loaded > MODELS_KEPT_MAX) /* Idle models are dropped, so these are all in use. */
        return error_set(&load->error, EBUSY, "%d other models are in use; try again later",
                         n_loaded);

    struct model *model;
    r = model_load(path, load->daemon->options->chat_template, &model, &load->error);
    malloc_trim(0); /* Parsing the tokenizer took far more memory than it keeps. */
    if (r < 0)
        return r;
    if (model->stamp != model_stamp(path)) {
        model_free(model);
        return runner_files_changed_error(path, &load->error);
    }
    load->served = xmalloc(sizeof *load->served);
    *load->served = (struct served_model){.name = xstrdup(load->name), .model = model};
    list_init(&load->served->link);
    list_init(&load->served->published);
    list_init(&load->served->blocked_waits);
    list_init(&load->served->memory_waits);
    /* The name goes into replies, and a path from the command line may hold any bytes. */
    for (char *at = load->served->name; *(at += utf8_valid_prefix(at, strlen(at)));)
        *at = '?';
    return 0;
}

static int load_weights(struct load *load)
{
    struct daemon *daemon = load->daemon;
    int64_t start = clock_ns();
    int r = runner_open(load->served->model, &daemon->compute->runner,
                        engine_shared(daemon->engine), load->limits, &load->runner, &load->error);
    if (r < 0)
        return r;
    load->weights_ns = clock_ns() - start;
    const struct runner_info *info = &load->runner->info;
    log_line("loaded %s in %.2f s: %s of packed weights, a context of %d, %d KV pages", load->name,
             (double)load->weights_ns / NS_PER_S, units_size(info->weight_bytes).text,
             info->context, info->n_pages);
    if (info->context < daemon->options->context)
        log_line("--context %d is more than %s", daemon->options->context,
                 info->context < load->served->model->architecture.context ? "--kv-memory holds"
                                                                           : "the model can use");
    return 0;
}

static int wake(struct load *load)
{
    int64_t start = clock_ns();
    int r = runner_reopen(load->served->runner, &load->daemon->compute->runner, load->limits,
                          &load->backend, &load->error);
    load->weights_ns = clock_ns() - start;
    load->is_stale = load_is_stale(load->served, load->name);
    return r;
}

void load_run(struct task *task)
{
    struct load *load = CONTAINER_OF(task, struct load, task);
    if (load->wakes) {
        load->result = wake(load);
        return;
    }
    load->result = load_tokenizer(load);
    if (load->result >= 0 && load->need == NEED_WEIGHTS && !load->served->runner)
        load->result = load_weights(load);
}
