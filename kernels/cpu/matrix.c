#include "kernels/cpu/matrix.h"

#include "common/base/alloc.h"
#include "kernels/cpu/nibble_panel.h"

/* A packing task writes about this much, and then releases its rows of the file mapping. */
enum { PACK_TASK_BYTES = 256 << 10 };

/* More tasks balance the load better; fewer keep each thread's stream of weights long. */
enum { TASKS_PER_THREAD = 4 };

/* Reading a panel from memory takes about as long as multiplying it by this many rows. */
enum { READ_COST = 3 };

static int rows_per_panel(const struct loops *loops, const struct matrix *matrix)
{
    return matrix->is_swiglu ? loops->lanes : 2 * loops->lanes;
}

struct matrix matrix_describe(const struct loops *loops, const struct matrix_source *source,
                              enum format format)
{
    const struct tensor *first = source->weights[0];
    struct matrix matrix = {
        .format = format,
        .is_swiglu = source->weights[1] != NULL,
        .n_columns = first->n_columns,
    };
    matrix.n_panels = DIV_UP(first->n_rows, rows_per_panel(loops, &matrix));
    size_t n_rows = (size_t)2 * loops->lanes;
    size_t n_blocks = DIV_UP(matrix.n_columns, format_shape(format).block);
    if (format_is_nibble(format)) {
        struct nibble_layout layout = nibble_layout(format);
        size_t n_runs = n_blocks * format_shape(format).block / RUN_COLUMNS;
        matrix.panel_header_bytes = n_rows * (layout.factor_bytes + n_blocks * layout.header_bytes);
        matrix.panel_bytes = n_rows * n_runs * layout.run_planes * sizeof(uint32_t);
        return matrix;
    }
    matrix.panel_header_bytes = n_rows * n_blocks * matrix_header_bytes(format);
    matrix.panel_bytes =
        n_rows * format_row_bytes(format, matrix.n_columns) - matrix.panel_header_bytes;
    return matrix;
}

size_t matrix_bytes(const struct matrix *matrix)
{
    return ROUND_UP(matrix->n_panels * (matrix->panel_bytes + matrix->panel_header_bytes), 64);
}

struct pack_job {
    const struct loops *loops;
    const struct matrix_source *source;
    const struct matrix *matrix;
    int rows_per_task;
};

static void pack_task(void *context, int index, int thread)
{
    const struct pack_job *job = context;
    int per_panel = rows_per_panel(job->loops, job->matrix), first = index * job->rows_per_task;
    int n_rows = MIN(job->rows_per_task, job->source->weights[0]->n_rows - first);
    CLEANUP(freep) float *scratch = xcalloc(job->matrix->n_columns, sizeof *scratch);

    for (int half = 0; half < 2 && job->source->weights[half]; half++) {
        const struct tensor *tensor = job->source->weights[half];
        bool is_plain = tensor->encoding == ENCODING_PLAIN;
        CLEANUP(freep) void *converted = is_plain ? NULL : xmalloc(tensor_row_bytes(tensor));
        for (int row = first; row < first + n_rows; row++) {
            struct tensor plain =
                is_plain ? *tensor : tensor_copy_rows(tensor, row, 1, 1, converted);
            job->loops->pack_row(job->matrix, row / per_panel, half * per_panel + row % per_panel,
                                 &plain, is_plain ? row : 0, scratch);
        }
        tensor_release_rows(tensor, first, n_rows);
    }
}

static void pack_bias(const struct loops *loops, const struct tensor *bias, int half,
                      struct matrix *matrix)
{
    int per_panel = rows_per_panel(loops, matrix), panel_rows = 2 * loops->lanes;
    if (!matrix->bias)
        matrix->bias = xcalloc((size_t)matrix->n_panels * panel_rows, sizeof(float));
    CLEANUP(freep) float *values = xcalloc(bias->n_columns, sizeof *values);
    tensor_read_row(bias, 0, values);
    for (int i = 0; i < bias->n_columns; i++)
        matrix->bias[i / per_panel * panel_rows + half * per_panel + i % per_panel] = values[i];
}

void matrix_pack(const struct loops *loops, struct thread_pool *pool,
                 const struct matrix_source *source, char *memory, struct matrix *matrix)
{
    int n_rows = source->weights[0]->n_rows;
    int panels_per_task = (int)DIV_UP(PACK_TASK_BYTES, matrix->panel_bytes);
    struct pack_job job = {loops, source, matrix, panels_per_task * rows_per_panel(loops, matrix)};
    matrix->panels = memory;
    matrix->headers = memory + matrix->n_panels * matrix->panel_bytes;
    int n_tasks = DIV_UP(n_rows, job.rows_per_task);
    if (pool)
        thread_pool_run(pool, pack_task, &job, n_tasks);
    for (int i = 0; !pool && i < n_tasks; i++)
        pack_task(&job, i, 0);

    for (int half = 0; half < 2 && source->weights[half]; half++) {
        /* Released again, since a page fault maps neighbouring pages too. */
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

struct matmul_job {
    const struct loops *loops;
    const struct matmul *matmuls;
    int64_t cost; /* of all the panels */
    int n_tasks;
};

static int panel_cost(const struct matmul *matmul)
{
    return READ_COST + matmul->n_rows;
}

/* Tasks shrink towards the end, as in guided self-scheduling, so that threads finish together. */
static int64_t task_start(const struct matmul_job *job, int index)
{
    int64_t left = job->n_tasks - index;
    return job->cost - job->cost * left * left / job->n_tasks / job->n_tasks;
}

/* With all the matmuls' panels laid end to end by cost, computes those that start in one range. */
static void matmul_task(void *context, int index, int thread)
{
    const struct matmul_job *job = context;
    int64_t first = task_start(job, index), end = task_start(job, index + 1);
    for (const struct matmul *matmul = job->matmuls; end > 0; matmul++) {
        int64_t each = panel_cost(matmul), all = each * matmul->matrix->n_panels;
        if (first < all) {
            int start = (int)DIV_UP(MAX(first, 0), each), stop = (int)DIV_UP(MIN(end, all), each);
            job->loops->matmul(matmul, start, stop - start);
        }
        first -= all;
        end -= all;
    }
}

void matrix_multiply(const struct loops *loops, struct thread_pool *pool,
                     const struct matmul *matmuls, int n_gemms)
{
    struct matmul_job job = {loops, matmuls, 0, 0};
    int n_panels = 0;
    for (int i = 0; i < n_gemms; i++) {
        n_panels += matmuls[i].matrix->n_panels;
        job.cost += (int64_t)matmuls[i].matrix->n_panels * panel_cost(&matmuls[i]);
    }
    job.n_tasks = n_panels == 1 ? 1 : MIN(2 * n_panels, TASKS_PER_THREAD * thread_pool_size(pool));
    thread_pool_run(pool, matmul_task, &job, job.n_tasks);
}
