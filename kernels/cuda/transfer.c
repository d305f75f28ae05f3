#include "kernels/cuda/transfer.h"

int transfers_open(struct transfers *transfers, int device, size_t page_bytes, struct error *error)
{
    *transfers = (struct transfers){.device = device, .page_bytes = page_bytes};
    while (transfers->n_channels < N_CHANNELS) {
        struct channel *channel = &transfers->channels[transfers->n_channels++];
        pthread_mutex_init(&channel->lock, NULL);
        TRY_CUDA(cudaStreamCreateWithFlags(&channel->stream, cudaStreamNonBlocking));
        TRY_CUDA(cudaMallocHost(&channel->pinned, page_bytes));
    }
    return 0;
}

void transfers_close(struct transfers *transfers)
{
    for (int i = 0; i < transfers->n_channels; i++) {
        struct channel *channel = &transfers->channels[i];
        if (channel->stream)
            cudaStreamDestroy(channel->stream);
        cudaFreeHost(channel->pinned);
        pthread_mutex_destroy(&channel->lock);
    }
}

/* Locks a free channel, or else waits for the last one. */
static struct channel *claim(struct transfers *transfers)
{
    struct channel *channel = transfers->channels;
    for (; channel < transfers->channels + N_CHANNELS - 1; channel++)
        if (pthread_mutex_trylock(&channel->lock) == 0)
            return channel;
    pthread_mutex_lock(&channel->lock);
    return channel;
}

static void release(struct channel **channel)
{
    pthread_mutex_unlock(&(*channel)->lock);
}

static int move(const struct transfers *transfers, const struct channel *channel, void *to,
                const void *from, enum cudaMemcpyKind kind, struct error *error)
{
    TRY_CUDA(cudaSetDevice(transfers->device)); /* The current device is per thread. */
    TRY_CUDA(cudaMemcpyAsync(to, from, transfers->page_bytes, kind, channel->stream));
    TRY_CUDA(cudaStreamSynchronize(channel->stream));
    return 0;
}

int transfers_read(struct transfers *transfers, const void *page, void *bytes, struct error *error)
{
    CLEANUP(release) struct channel *channel = claim(transfers);
    TRY(move(transfers, channel, channel->pinned, page, cudaMemcpyDeviceToHost, error));
    memcpy(bytes, channel->pinned, transfers->page_bytes);
    return 0;
}

int transfers_write(struct transfers *transfers, void *page, const void *bytes, struct error *error)
{
    CLEANUP(release) struct channel *channel = claim(transfers);
    memcpy(channel->pinned, bytes, transfers->page_bytes);
    return move(transfers, channel, page, channel->pinned, cudaMemcpyHostToDevice, error);
}
