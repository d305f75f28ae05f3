/* Queues a plan's launches on a CUDA stream. */
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/cuda/plan.h"

struct stream {
    cudaStream_t cuda;
    cudaStream_t copies; /* for uploads that overlap the kernels of `cuda` */
    cublasHandle_t cublas;
    struct gpu_size gpu;
    const struct cuda_plan *plan;
};

/* Queues one launch. *name is its name in a profile, or NULL if the step has no rows for it. */
int stream_launch(const struct stream *stream, const struct launch *launch,
                  const struct step_input *in, const char **name, struct error *error);
