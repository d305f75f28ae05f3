/* Time on the device for each kind of kernel, from an event after each launch of a step. */
#pragma once

#include "kernels/cuda/device.h"

struct profile;

int profile_new(int n_launches, struct profile **out, struct error *error);

/* Gives each total to `report`. */
void profile_free(struct profile *profile, backend_report *report);

/* Ends the time of `name`; or with NULL, starts a step. */
int profile_mark(struct profile *profile, const char *name, cudaStream_t stream,
                 struct error *error);

/* After the step has been waited for. */
int profile_collect(struct profile *profile, struct error *error);
