/* The CPUs and memory available to this process, and large anonymous mappings. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

/* The smaller of the affinity mask's size and the cgroup's CPU quota. */
int machine_cpus(void);

/* The smallest of physical memory, the cgroup's limit, `ulimit -v` and `ulimit -d`. */
uint64_t machine_memory(void);

/* How much more this process may map under `ulimit -v` and `ulimit -d`; UINT64_MAX without them. */
uint64_t machine_address_room(void);

/*
 * Lowers *cpus and *memory to the tightest limits of the cgroups that the file `membership` lists,
 * and of their ancestors. `root` is the mount point, of cgroup v1 or v2.
 */
void machine_apply_cgroups(const char *membership, const char *root, double *cpus, double *memory);

/* Zeroed memory that is committed as it is touched, in huge pages where the kernel has them. */
int machine_map(size_t size, const char *purpose, void **out, struct error *error);
void machine_unmap(void *memory, size_t size);

/* MADV_DONTNEED on the whole pages in a range. They then read as zeros, or as their file. */
void machine_release(const void *memory, size_t size);
