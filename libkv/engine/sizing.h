/*
 * Sizes a model: the memory that it takes, the size of its KV pool, and whether it fits beside the
 * models that are loaded.
 */
#pragma once

#include "kernels/backend.h"

/* The same for every model of an engine. */
struct runner_config {
    const struct backend_class *backend;
    const char *isa; /* the CPU back end's instruction set */
    enum weights weights;
    enum kv_type kv_type;
    int device;
    backend_report *profile;
    int n_threads;
    int max_seqs, max_tokens; /* for one step */
    bool speculates;
    int context;        /* 0: the model's own */
    uint64_t kv_bytes;  /* the budget that all pools share */
    uint64_t ram_bytes; /* for the RAM tier */
    bool fit_kv;        /* Use less than `kv_bytes` if the weights leave less. */
    uint64_t pin_bytes; /* of kv_bytes, for hard pins */
    bool shared;        /* The daemon has several tenants. */
    int64_t target_ns;  /* first-token target of tail-optimised eviction; 0 for LRU */
};

/* The sizes that runner_choose_sizes chose for one model. */
struct runner_info {
    int context, n_pages;
    size_t weight_bytes, page_bytes;
    size_t pin_bytes; /* the limit on all models' pins when one of this model's is added */
    size_t scratch_bytes;
    uint64_t address_bytes; /* address space, including the mapped files */
    struct cache_layout layout;
};

/* The memory available to a model that is about to be loaded. */
struct runner_limits {
    uint64_t budget_bytes; /* for the weights of all models, wherever they are */
    uint64_t taken_bytes;  /* the resident models' weights, on a GPU or not */
    uint64_t pool_bytes;   /* the resident models' pools */
    int n_to_come;         /* further models to leave room for on a GPU */
};

/* Adds a resident model to `limits`. */
void runner_limits_add(struct runner_limits *limits, const struct runner_info *info);

/* The host memory that the weights and pages of all models may use. */
uint64_t runner_host_memory(void);

/*
 * The bytes available for weights and pages. They are on the GPU `card`, unless that is zeroed. On
 * the host they are limited by `host_bytes` and by `address_bytes` of free address space.
 */
uint64_t runner_available_bytes(const struct backend_device *card, struct backend_needs needs,
                                uint64_t host_bytes, uint64_t address_bytes);

/* The back end's needs, less the draft log if the scheduler will make no drafts. */
struct backend_needs runner_measure(const struct program *program,
                                    const struct runner_config *config,
                                    const struct backend_config *backend);

/* The back end's settings, apart from the pool's size, which runner_choose_sizes adds. */
struct backend_config runner_backend_config(const struct runner_config *config, int model_context);

/*
 * Fills `info`, and sets the pool size and context in `backend`. If info->n_pages is already set,
 * the pool must have that size. Returns -EAGAIN if the model might fit with fewer other models.
 */
int runner_choose_sizes(const struct program *program, const struct runner_config *config,
                        struct backend_config *backend, struct runner_limits limits,
                        struct runner_info *info, struct error *error);
