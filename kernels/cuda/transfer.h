/*
 * Pages on their way between the card and the host, beside the steps.
 *
 * Each channel has a stream and pinned memory of its own, so a transfer waits for no step, and
 * makes no call that would spoil a capture on another thread. A caller waits only if all are busy.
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
    int n_channels; /* that were begun */
};

/* `device` is this thread's current one. Close it even after a failure. */
int transfers_open(struct transfers *transfers, int device, size_t page_bytes, struct error *error);
void transfers_close(struct transfers *transfers);

/* From any thread, and done on return. `page` is on the card. */
int transfers_read(struct transfers *transfers, const void *page, void *bytes, struct error *error);
int transfers_write(struct transfers *transfers, void *page, const void *bytes,
                    struct error *error);
