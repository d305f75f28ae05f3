/* Device memory, which faults when the host touches it, and pinned memory. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

/* Device memory can be touched between these two. Closing aborts if an allocation was overrun. */
void simt_memory_open(void);
void simt_memory_close(void);

/* Whether the address is in the device's part of the address space, allocated or not. */
bool simt_memory_is_device(const void *address);

/* Fails, naming `what`, unless the range lies within one allocation on `device`. */
cudaError_t simt_memory_check(const void *start, size_t size, int device, const char *what);
