/* Putting a plan's work on a CUDA stream: its weights once, and its launches for each step. */
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/cuda/plan.h"

struct stream {
    cudaStream_t cuda;
    cublasHandle_t cublas;
    const struct cuda_plan *plan;
};

/* Returns when they are there, having let go of their files' pages. */
int stream_load_weights(const struct stream *stream, struct error *error);

/* *name says what it launched, for profiles; it is NULL if the step has no rows for it. */
int stream_launch(const struct stream *stream, const struct launch *launch,
                  const struct step_input *in, const char **name, struct error *error);
