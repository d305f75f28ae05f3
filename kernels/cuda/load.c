/*
 * Loading is a double-buffered pipeline. Each chunk of a tensor is read from the file into pinned
 * memory by the host, copied to the device on one stream, and repacked on another. So the three
 * overlap, and the host holds only two chunks, however large the model is.
 */
#include "kernels/cuda/load.h"

#include <string.h>

#include "common/base/alloc.h"

/* Waits until the chunk that last used the next slot has been packed. */
static int take_slot(struct loader *loader, const struct loader_slot **out, struct error *error)
{
    *out = &loader->slots[loader->n_chunks++ % STAGING_SLOTS];
    TRY_CUDA(cudaEventSynchronize((*out)->packed));
    return 0;
}

/* Queues the copy of a slot's pinned memory, and makes later kernels wait for that copy. */
static int send_slot(const struct stream *stream, const struct loader_slot *slot, void *to,
                     size_t size, struct error *error)
{
    TRY_CUDA(cudaMemcpyAsync(to, slot->pinned, size, cudaMemcpyHostToDevice, stream->copies));
    TRY_CUDA(cudaEventRecord(slot->copied, stream->copies));
    TRY_CUDA(cudaStreamWaitEvent(stream->cuda, slot->copied, 0));
    return 0;
}

static int load_vector(struct loader *loader, const struct placement *it, struct error *error)
{
    const struct loader_slot *slot;
    TRY(take_slot(loader, &slot, error));
    float *values = (float *)slot->pinned;
    tensor_read_row(it->tensor, 0, values);
    for (int i = 0; i < it->tensor->n_columns; i++)
        values[i] += it->offset;
    TRY(send_slot(loader->stream, slot, it->vector, it->tensor->n_columns * sizeof *values, error));
    TRY_CUDA(cudaEventRecord(slot->packed, loader->stream->cuda));
    return 0;
}

static int load_matrix(struct loader *loader, const struct placement *it, struct error *error)
{
    const struct stream *stream = loader->stream;
    const struct tensor *tensor = it->tensor;
    size_t row_bytes = tensor_row_bytes(tensor);
    /* A chunk is whole panels, and no more of them than grid.y can count. */
    int chunk =
        (int)MIN(stream->plan->staging_bytes / row_bytes / PANEL_ROWS, UINT16_MAX) * PANEL_ROWS;
    for (int row = 0; row < tensor->n_rows; row += chunk) {
        int n = MIN(chunk, tensor->n_rows - row);
        const struct loader_slot *slot;
        TRY(take_slot(loader, &slot, error));
        for (int i = 0; i < n; i++)
            tensor_copy_row(tensor, row + i, slot->pinned + i * row_bytes);
        tensor_release_rows(tensor, 0, row + n); /* Interleaved heads may touch earlier rows. */
        TRY(send_slot(stream, slot, slot->staging, n * row_bytes, error));
        TRY_CUDA(kernel_pack(slot->staging, tensor->format, tensor->n_columns,
                             tensor_factor(tensor, row), layout_rows(it->matrix, row, n),
                             stream->cuda));
        TRY_CUDA(cudaEventRecord(slot->packed, stream->cuda));
    }
    return 0;
}

static int load_tensor(struct loader *loader, const struct placement *it, struct error *error)
{
    return it->is_vector ? load_vector(loader, it, error) : load_matrix(loader, it, error);
}

static int load_experts(struct loader *loader, const struct placement *all, struct error *error)
{
    const struct experts *experts = all->experts;
    int n_outputs = experts_shape(experts, all->projection).n_rows;
    CLEANUP(freep) void *scratch = xmalloc(experts_scratch_bytes(experts));
    CLEANUP(freep) float *bias = xcalloc(n_outputs, 2 * sizeof *bias);
    for (int expert = 0; expert < experts->n_experts; expert++) {
        struct tensor tensor = {bias, FORMAT_F32, .n_rows = 1, .n_columns = n_outputs};
        struct placement one = *all;
        one.tensor = &tensor;
        if (all->is_vector) {
            experts_read_bias(experts, all->projection, expert, bias);
            one.vector += (size_t)expert * n_outputs;
        } else {
            tensor = experts_matrix(experts, all->projection, expert, scratch);
            one.matrix.data += expert * one.matrix.expert_bytes;
        }
        TRY(load_tensor(loader, &one, error));
    }
    experts_release(experts, all->projection, 0, experts->n_experts);
    return 0;
}

int loader_run(struct loader *loader, struct error *error)
{
    const struct stream *stream = loader->stream;
    const struct cuda_plan *plan = stream->plan;
    for (int i = 0; i < STAGING_SLOTS; i++) {
        struct loader_slot *slot = &loader->slots[i];
        slot->staging = (char *)plan->staging + i * plan->staging_bytes;
        TRY_CUDA(cudaMallocHost((void **)&slot->pinned, plan->staging_bytes));
        TRY_CUDA(cudaEventCreateWithFlags(&slot->copied, cudaEventDisableTiming));
        TRY_CUDA(cudaEventCreateWithFlags(&slot->packed, cudaEventDisableTiming));
        /* The first copy must follow the clearing of the scratch memory, on the other stream. */
        TRY_CUDA(cudaEventRecord(slot->packed, stream->cuda));
    }
    for (int i = 0; i < plan->n_placements; i++) {
        const struct placement *it = &plan->placements[i];
        TRY(it->experts ? load_experts(loader, it, error) : load_tensor(loader, it, error));
    }
    TRY_CUDA(cudaStreamSynchronize(stream->cuda));
    return 0;
}

void loader_destroy(struct loader *loader)
{
    cudaStreamSynchronize(loader->stream->copies);
    for (struct loader_slot *slot = loader->slots; slot < loader->slots + STAGING_SLOTS; slot++) {
        cudaFreeHost(slot->pinned);
        if (slot->copied)
            cudaEventDestroy(slot->copied);
        if (slot->packed)
            cudaEventDestroy(slot->packed);
    }
}
