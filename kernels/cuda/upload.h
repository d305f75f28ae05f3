/* A batch as the one run of words that the device reads. This is host code, with no CUDA call. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/kernels.h"

struct upload {
    int32_t *host, *device;
    size_t n_words;
    int group; /* queries for each KV head */
    int vocab_size;
    int32_t *counts;    /* [n_choices], zero between calls */
    int n_spare_splits; /* shared among the decodes by their lengths */
};

/* The most words that a batch can need. */
size_t upload_capacity(const struct backend_config *config, int group, int vocab_size);

/*
 * Writes the batch. If `bucket` is not 0, each row is taken as a decode, they are padded to that
 * many, and the result depends on nothing else, as a graph needs.
 */
struct step_input upload_write(struct upload *upload, const struct batch *batch, int bucket);
