/* Puts a plan's weights on the GPU. Only the thread that opens the back end uses this. */
#pragma once

#include "kernels/cuda/stream.h"

/* A zeroed struct, with `stream` set, is ready for loader_run. */
struct loader {
    const struct stream *stream;
    struct loader_slot {
        char *pinned, *staging; /* each [plan->staging_bytes]; the second is on the device */
        cudaEvent_t copied, packed;
    } slots[STAGING_SLOTS];
    int n_chunks; /* queued so far */
};

/* Copies and repacks all the weights, waits, and releases their pages of the file mappings. */
int loader_run(struct loader *loader, struct error *error);

/* Call this even after a failure. It synchronises the whole device. */
void loader_destroy(struct loader *loader);
