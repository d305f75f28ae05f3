/* The CUDA back end is a module, so that the daemon starts at once, and at all, without cuBLAS. */
#pragma once

#include "kernels/backend.h"

/* The error says what this build or this machine lacks. The module is never unloaded. */
int module_load_cuda(const struct backend_class **out, struct error *error);
