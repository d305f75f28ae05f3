/* A tenant's identity and limits, for the cache and scheduler. An account outlives the engine. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct account {
    uint32_t id; /* part of its pages' keys and file names */

    /* The thread that started the engine may change these at any time. */
    atomic_int weight;                           /* its share, relative to other tenants */
    atomic_uint_least64_t pin_limit, disk_limit; /* in bytes */

    atomic_size_t pinned_bytes; /* Only the engine thread changes it. */
};
