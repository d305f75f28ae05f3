/* --profile: the GPU's time in each kind of kernel, from a CUDA event after each launch. */
#pragma once

#include "kernels/cuda/device.h"

struct profile;

int profile_new(int n_launches, struct profile **out, struct error *error);

/* Passes each kernel's totals to `report` first. */
void profile_free(struct profile *profile, backend_report *report);

/* Records an event. The time since the previous one counts for `name`; NULL starts a step. */
int profile_mark(struct profile *profile, const char *name, cudaStream_t stream,
                 struct error *error);

/* Adds a step's times to the totals. Call it after waiting for the step. */
int profile_collect(struct profile *profile, struct error *error);
