/*
 * The CUDA back end is a module, loaded with dlopen(), so that the daemon runs where cuBLAS is
 * missing, and does not wait for that large library when it uses the CPU.
 */
#pragma once

#include "kernels/backend.h"

/* The error says what this build or this machine lacks. The module is never unloaded. */
int module_load_cuda(const struct backend_class **out, struct error *error);
