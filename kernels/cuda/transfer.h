/*
 * Copies KV pages between the GPU and the host, concurrently with steps.
 *
 * Each channel has a stream and a page of pinned memory of its own. So a transfer waits for no
 * step, and makes no call that would invalidate another thread's graph capture. A caller waits for
 * its turn only if all the channels are busy.
 */
#pragma once

#include <pthread.h>

#include "kernels/cuda/device.h"

enum { N_CHANNELS = 2 };

struct transfers {
    int device;
    size_t page_bytes;
    struct channel {
        pthread_mutex_t lock;
        cudaStream_t stream;
        void *pinned;
    } channels[N_CHANNELS];
    int n_channels; /* that transfers_close() has to clean up */
};

/* `device` must be this thread's current device. Call transfers_close() even after a failure. */
int transfers_open(struct transfers *transfers, int device, size_t page_bytes, struct error *error);
void transfers_close(struct transfers *transfers);

/* Any thread may call these. They wait for the copy. `page` is device memory. */
int transfers_read(struct transfers *transfers, const void *page, void *bytes, struct error *error);
int transfers_write(struct transfers *transfers, void *page, const void *bytes,
                    struct error *error);
