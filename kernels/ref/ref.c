/* The reference back end: unfused, on one thread. The other back ends are tested against it. */
#include "kernels/ref/ref.h"

#include "common/base/alloc.h"

static void ref_submit(struct backend *backend, const struct batch *batch)
{
    CONTAINER_OF(backend, struct ref, host.backend)->batch = batch;
}

static int ref_collect(struct backend *backend, struct sampled_token *sampled, struct error *error)
{
    struct ref *ref = CONTAINER_OF(backend, struct ref, host.backend);
    ref->sampled = sampled;
    for (int i = 0; i < ref->program->n_ops; i++)
        ref_run(ref, &ref->program->ops[i]);
    return 0;
}

/* The caller frees `places`. */
static struct cache_layout lay_out_pages(const struct program *program, enum kv_type type,
                                         struct layer_place **places)
{
    *places = xcalloc(program->n_layers, sizeof **places);
    for (int i = 0; i < program->n_layers; i++) {
        struct layer_shape shape = program->layers[i];
        (*places)[i].bytes =
            kv_head_bytes(type, shape.head_dim) * 2 * shape.n_kv_heads * PAGE_TOKENS;
    }
    return cache_layout_pack(program, *places);
}

static struct backend_needs ref_measure(const struct program *program,
                                        const struct backend_config *config)
{
    CLEANUP(freep) struct layer_place *places = NULL;
    /* The weights stay in their files. */
    return (struct backend_needs){.layout = lay_out_pages(program, config->kv_type, &places)};
}

static void ref_close(struct backend *backend)
{
    struct ref *ref = CONTAINER_OF(backend, struct ref, host.backend);
    for (int i = 0; i < ref->pool.n_buffers; i++)
        free(ref->buffers[i]);
    for (int i = 0; i < ref->program->n_layers; i++)
        free(ref->key_centres[i]);
    pages_unmap(&ref->host);
    buffer_pool_free(&ref->pool);
    state_layout_destroy(&ref->state_layout);
    free(ref->buffer_of);
    free(ref->buffers);
    free(ref->places);
    free(ref->key_centres);
    free(ref->weights);
    free(ref->biases);
    free(ref->inputs);
    free(ref->expert_values);
    free(ref->expert_matrix);
    free(ref->scores);
    free(ref->candidates);
    free(ref);
}

static void assign_buffers(struct ref *ref)
{
    const struct program *program = ref->program;
    CLEANUP(dataflow_destroy) struct dataflow flow;
    dataflow_init(&flow, program, false);
    ref->buffer_of = xcalloc(program->n_ops, sizeof *ref->buffer_of);
    for (int value = 0; value < program->n_ops; value++) {
        const struct op *op = &program->ops[value];
        ref->buffer_of[value] =
            buffer_pool_take(&ref->pool, op->width, op->per_output, flow.n_readers[value]);
        for (int i = 0; i < op_n_inputs(op->kind); i++)
            buffer_pool_read(&ref->pool, ref->buffer_of[op_input(op, i)]);
    }
}

static void allocate_buffers(struct ref *ref)
{
    size_t widest = 0, largest = 0;
    ref->buffers = xcalloc(ref->pool.n_buffers, sizeof *ref->buffers);
    for (int i = 0; i < ref->pool.n_buffers; i++) {
        struct buffer buffer = ref->pool.buffers[i];
        size_t size = (size_t)buffer.width * backend_max_rows(&ref->config, buffer.per_output);
        ref->buffers[i] = xcalloc(size, sizeof(float));
        widest = MAX(widest, (size_t)buffer.width);
        largest = MAX(largest, size);
    }
    size_t expert_bytes = 0;
    for (int i = 0; i < ref->program->n_ops; i++) {
        const struct experts *experts = ref->program->ops[i].experts;
        if (experts) {
            widest = MAX(widest, (size_t)experts->hidden_width);
            expert_bytes = MAX(expert_bytes, experts_scratch_bytes(experts));
        }
    }
    ref->expert_values = xcalloc(2 * widest, sizeof(float));
    ref->expert_matrix = xmalloc(expert_bytes);
    ref->weights = xcalloc(widest, sizeof(float));
    ref->biases = xcalloc(2 * widest, sizeof(float));
    ref->inputs = xcalloc(MAX(largest, widest), sizeof(float));
}

static int ref_open(const struct program *program, const struct backend_config *config,
                    struct backend **out, struct error *error)
{
    struct host_backend host = {.backend = {&backend_ref}};
    CLEANUP(freep) struct layer_place *places = NULL;
    struct cache_layout layout = lay_out_pages(program, config->kv_type, &places);
    int r = pages_map(&host, config->n_pages, layout.page_bytes, error);
    if (r < 0)
        return r;

    struct ref *ref = xmalloc(sizeof *ref);
    *ref = (struct ref){
        .host = host,
        .program = program,
        .config = *config,
        .places = TAKE(places),
        .key_centres = xcalloc(program->n_layers, sizeof(float *)),
        .scores = xcalloc(config->context, sizeof(double)),
        .candidates = xcalloc(program->vocab_size, sizeof(struct ref_candidate)),
    };
    state_layout_init(&ref->state_layout, program, layout.page_bytes);
    assign_buffers(ref);
    allocate_buffers(ref);
    for (int i = 0; i < program->n_layers; i++)
        ref->key_centres[i] = program_key_centre(program, i);
    *out = &ref->host.backend;
    return 0;
}

static int ref_probe(const struct backend_config *config, const char **isa, struct error *error)
{
    *isa = "scalar";
    return 0;
}

const struct backend_class backend_ref = {
    .name = "ref",
    .probe = ref_probe,
    .measure = ref_measure,
    .open = ref_open,
    .close = ref_close,
    .submit = ref_submit,
    .collect = ref_collect,
    .copy_page = pages_copy,
    .read_page = pages_read,
    .write_page = pages_write,
    .release_page = pages_release,
};
