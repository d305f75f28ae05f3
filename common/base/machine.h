/* What this process may use of the machine, control groups included, and large mappings of it. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

/* The lower of the affinity mask's size and the CPU quota. */
int machine_cpus(void);

/* The lowest of physical memory, the control group's limit, `ulimit -v` and `ulimit -d`. */
uint64_t machine_memory(void);

/* How much more this process may map under `ulimit -v` and `ulimit -d`; UINT64_MAX without them. */
uint64_t machine_address_room(void);

/*
 * The tightest limits on the control groups listed in the file `membership`, and on their
 * ancestors, in either hierarchy under `root`. Where there is none, the value stays as it was.
 */
void machine_apply_cgroups(const char *membership, const char *root, double *cpus, double *memory);

/* Zeroed memory that is committed as it is touched, in huge pages where the kernel has them. */
int machine_map(size_t size, const char *purpose, void **out, struct error *error);
void machine_unmap(void *memory, size_t size);

/* Gives back the whole system pages in a range. They read as zero, or as their file, afterwards. */
void machine_release(const void *memory, size_t size);
