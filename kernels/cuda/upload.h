/*
 * Serialises a batch into one array of 32-bit words, so that a forward pass needs one copy to the
 * GPU. This is host code, with no CUDA call. kernels.h defines the structs that the array holds.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/attention_plan.h"

struct upload {
    int32_t *host, *device; /* [upload_capacity()] */
    size_t n_words;
    struct attention_limits attention;
    struct cache_layout layout;
};

/* The most words that a batch can need. */
size_t upload_capacity(const struct backend_config *config, const struct cache_layout *layout);

/*
 * Writes the batch to `host`, and returns where its parts will be on the device. If `bucket` is not
 * 0, every row goes to the decode kernel, and the rows are padded to `bucket`. The result then
 * depends on `bucket` alone, as a graph's arguments must.
 */
struct step_input upload_write(struct upload *upload, const struct batch *batch, int bucket);
