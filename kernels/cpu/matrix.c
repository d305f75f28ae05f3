#include "kernels/cpu/matrix.h"

#include "common/base/alloc.h"

/* What a packing task writes before it gives its source back. */
enum { BAND_BYTES = 256 << 10 };

/* A product's tasks for each thread. More balance better; fewer keep the streams of weights long.
 */
enum { TASKS_PER_THREAD = 4 };

static int rows_per_panel(const struct loops *loops, const struct matrix *matrix)
{
    return matrix->gated ? loops->lanes : 2 * loops->lanes;
}

struct matrix matrix_describe(const struct loops *loops, const struct matrix_source *source,
                              enum format format)
{
    const struct tensor *first = source->weights[0];
    struct matrix matrix = {
        .format = format,
        .gated = source->weights[1] != NULL,
        .n_columns = first->n_columns,
    };
    matrix.n_panels = DIV_UP(first->n_rows, rows_per_panel(loops, &matrix));
    size_t n_rows = (size_t)2 * loops->lanes;
    matrix.panel_header_bytes =
        n_rows * DIV_UP(matrix.n_columns, format_shape(format).block) * matrix_header_bytes(format);
    matrix.panel_bytes =
        n_rows * format_row_bytes(format, matrix.n_columns) - matrix.panel_header_bytes;
    return matrix;
}

size_t matrix_bytes(const struct matrix *matrix)
{
    return ROUND_UP(matrix->n_panels * (matrix->panel_bytes + matrix->panel_header_bytes), 64);
}

struct packing {
    const struct loops *loops;
    const struct matrix_source *source;
    const struct matrix *matrix;
    int band_rows;
};

static void pack_band(void *context, int index, int thread)
{
    const struct packing *job = context;
    int per_panel = rows_per_panel(job->loops, job->matrix), first = index * job->band_rows;
    int n_rows = MIN(job->band_rows, job->source->weights[0]->n_rows - first);
    CLEANUP(freep) float *scratch = xcalloc(job->matrix->n_columns, sizeof *scratch);

    for (int half = 0; half < 2 && job->source->weights[half]; half++) {
        const struct tensor *tensor = job->source->weights[half];
        for (int row = first; row < first + n_rows; row++)
            job->loops->pack_row(job->matrix, row / per_panel, half * per_panel + row % per_panel,
                                 tensor, row, scratch);
        tensor_release_rows(tensor, first, n_rows);
    }
}

static void pack_bias(const struct loops *loops, const struct tensor *bias, int half,
                      struct matrix *matrix)
{
    int per_panel = rows_per_panel(loops, matrix), slots = 2 * loops->lanes;
    if (!matrix->bias)
        matrix->bias = xcalloc((size_t)matrix->n_panels * slots, sizeof(float));
    CLEANUP(freep) float *values = xcalloc(bias->n_columns, sizeof *values);
    tensor_read_row(bias, 0, values);
    for (int i = 0; i < bias->n_columns; i++)
        matrix->bias[i / per_panel * slots + half * per_panel + i % per_panel] = values[i];
}

void matrix_pack(const struct loops *loops, struct pool *pool, const struct matrix_source *source,
                 char *memory, struct matrix *matrix)
{
    int n_rows = source->weights[0]->n_rows;
    int band_panels = (int)DIV_UP(BAND_BYTES, matrix->panel_bytes);
    struct packing job = {loops, source, matrix, band_panels * rows_per_panel(loops, matrix)};
    matrix->panels = memory;
    matrix->headers = memory + matrix->n_panels * matrix->panel_bytes;
    pool_run(pool, pack_band, &job, DIV_UP(n_rows, job.band_rows));

    for (int half = 0; half < 2 && source->weights[half]; half++) {
        /* Again, since a fault maps neighbouring pages too. */
        tensor_release_rows(source->weights[half], 0, n_rows);
        if (source->biases[half])
            pack_bias(loops, source->biases[half], half, matrix);
    }
}

void matrix_read_row(const struct loops *loops, const struct matrix *matrix, int row, float *out)
{
    int per_panel = rows_per_panel(loops, matrix);
    loops->unpack_row(matrix, row / per_panel, row % per_panel, out);
}

struct multiplying {
    const struct loops *loops;
    const struct product *products;
    int n_panels, n_tasks;
};

/* Shares get smaller towards the end, so that the threads finish together. */
static int share_start(const struct multiplying *job, int index)
{
    int64_t left = job->n_tasks - index;
    return job->n_panels - (int)(job->n_panels * left * left / job->n_tasks / job->n_tasks);
}

/* Takes a share of all the products' panels, laid end to end. */
static void multiply_share(void *context, int index, int thread)
{
    const struct multiplying *job = context;
    int first = share_start(job, index), end = share_start(job, index + 1);
    for (const struct product *product = job->products; end > 0; product++) {
        int n_panels = product->matrix->n_panels, start = MAX(first, 0);
        if (start < n_panels)
            job->loops->multiply(product, start, MIN(end, n_panels) - start);
        first -= n_panels;
        end -= n_panels;
    }
}

void matrix_multiply(const struct loops *loops, struct pool *pool, const struct product *products,
                     int n_products)
{
    struct multiplying job = {loops, products, 0, 0};
    for (int i = 0; i < n_products; i++)
        job.n_panels += products[i].matrix->n_panels;
    job.n_tasks = MIN(2 * job.n_panels, TASKS_PER_THREAD * pool_size(pool));
    pool_run(pool, multiply_share, &job, job.n_tasks);
}
