/*
 * The CUDA back end is a module, loaded with dlopen(), so that the daemon runs where cuBLAS is
 * missing, and does not wait for that large library when it uses the CPU.
 */
#pragma once

#include "kernels/backend.h"

#define MODULE_NO_DRIVER "no NVIDIA driver is installed"

/*
 * Returns -ENOENT if this build has no CUDA or this machine has no driver, and -ENODEV if something
 * that should work does not. The module is never unloaded.
 */
int module_load_cuda(const struct backend_class **out, struct error *error);
