#include "libkv/selftest/one_table.h"

#include <errno.h>

#include "common/base/alloc.h"

/* Group g keeps the caller's page p in page g * n_pages + p. The poisoned page comes last. */
struct adapter {
    struct backend backend;
    struct backend *inner;
    struct cache_layout layout;
    int n_pages, table_size;
    struct batch batch;
    struct batch_seq *seqs; /* [max_seqs] */
    int32_t *tables;        /* [max_seqs][group][table_size] */
};

static int32_t poisoned_page(const struct adapter *a)
{
    return a->layout.n_groups * a->n_pages;
}

static void fill_table(const struct adapter *a, const struct batch_seq *seq, int group,
                       int32_t *table)
{
    int n_passed = window_start(a->layout.windows[group], seq->position) / PAGE_TOKENS;
    for (int i = 0; i < n_passed; i++)
        table[i] = i % 2 ? -1 : poisoned_page(a);
    for (int i = n_passed; i < DIV_UP(seq->position + seq->n_rows, PAGE_TOKENS); i++)
        table[i] = group * a->n_pages + seq->block_tables[0][i];
}

static void adapter_submit(struct backend *backend, const struct batch *batch)
{
    struct adapter *a = CONTAINER_OF(backend, struct adapter, backend);
    int32_t *table = a->tables;
    for (int i = 0; i < batch->n_seqs; i++) {
        a->seqs[i] = batch->seqs[i];
        for (int group = 0; group < a->layout.n_groups; group++, table += a->table_size) {
            fill_table(a, &batch->seqs[i], group, table);
            a->seqs[i].block_tables[group] = table;
        }
    }
    a->batch = *batch;
    a->batch.seqs = a->seqs;
    a->inner->class->submit(a->inner, &a->batch);
}

static int adapter_collect(struct backend *backend, struct sampled_token *sampled,
                           struct error *error)
{
    struct backend *inner = CONTAINER_OF(backend, struct adapter, backend)->inner;
    return inner->class->collect(inner, sampled, error);
}

static void adapter_close(struct backend *backend)
{
    struct adapter *a = CONTAINER_OF(backend, struct adapter, backend);
    backend_close(a->inner);
    free(a->seqs);
    free(a->tables);
    free(a);
}

static const struct backend_class adapter_class = {
    .name = "one table",
    .close = adapter_close,
    .submit = adapter_submit,
    .collect = adapter_collect,
};

int one_table_open(const struct backend_class *class, const struct program *program,
                   const struct backend_config *config, struct backend **out, struct error *error)
{
    struct cache_layout layout = class->measure(program, config).layout;
    if (cache_layout_window(&layout) == 0)
        return class->open(program, config, out, error);

    struct adapter *a = xmalloc(sizeof *a);
    *a = (struct adapter){.backend = {&adapter_class},
                          .layout = layout,
                          .n_pages = config->n_pages,
                          .table_size = DIV_UP(config->context, PAGE_TOKENS),
                          .seqs = xcalloc(config->max_seqs, sizeof *a->seqs)};
    a->tables =
        xcalloc((size_t)config->max_seqs * layout.n_groups * a->table_size, sizeof *a->tables);
    CLEANUP(backend_closep) struct backend *backend = &a->backend;

    struct backend_config enlarged = *config;
    enlarged.n_pages = poisoned_page(a) + 1;
    int r = class->open(program, &enlarged, &a->inner, error);
    if (r < 0)
        return r;
    CLEANUP(freep) void *poison = memset(xmalloc(layout.page_bytes), 0xff, layout.page_bytes);
    if (!class->write_page(a->inner, poisoned_page(a), poison))
        return error_set(error, ENOTRECOVERABLE, "a page could not be written");
    *out = TAKE(backend);
    return 0;
}
