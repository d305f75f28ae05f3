/* How much memory a model takes, how large its KV pool may be, and whether it fits beside others.
 */
#pragma once

#include "kernels/backend.h"

/* The same for every model of an engine. */
struct runner_config {
    const struct backend_class *backend;
    const char *isa;
    enum weights weights;
    enum kv_type kv_type;
    int device;
    backend_report *profile;
    int n_threads, max_seqs, max_tokens;
    bool speculates;
    int context; /* 0: the model's own */
    uint64_t kv_bytes;
    uint64_t ram_bytes; /* for pages that leave the pools */
    bool fit_kv;        /* Use less than that, if the weights leave less. */
    uint64_t pin_bytes; /* of kv_bytes, for hard pins */
    bool shared;        /* among tenants */
    int64_t target_ns;  /* for the first token, under tail-optimised eviction; 0 for LRU */
};

struct runner_info {
    int context, n_pages;
    size_t weight_bytes, page_bytes;
    size_t pin_bytes; /* the most that all pins may take, for one of this model to be accepted */
    size_t scratch_bytes;
    uint64_t address_bytes; /* all that it maps, its files included */
};

/* The memory that there is for a model. */
struct runner_limits {
    uint64_t host_bytes;  /* for the weights of all models */
    uint64_t taken_bytes; /* by the weights of the resident models, on a card or not */
    uint64_t pool_bytes;  /* of those models' pools */
    int n_to_come;        /* models that should find room on a card beside this one */
};

/* Counts a resident model. */
void runner_limits_add(struct runner_limits *limits, const struct runner_info *info);

/* Of the host's, for the weights and pages of all models. */
uint64_t runner_host_memory(void);

/*
 * What there is for weights and pages: on the card or, if that is zeroed, the less of `host_bytes`
 * and what `address_bytes` of free address space leave.
 */
uint64_t runner_available_bytes(const struct backend_device *card, struct backend_needs needs,
                                uint64_t host_bytes, uint64_t address_bytes);

/* About how large the model's files are, which stay mapped beside the packed weights. */
uint64_t runner_file_bytes(const struct program *program);

struct backend_config runner_backend_config(const struct runner_config *config, int model_context);

/*
 * Fills `info`. If its `n_pages` is set already, the pool must have that size. -EAGAIN if the model
 * might fit with fewer other models.
 */
int runner_choose_sizes(const struct program *program, const struct runner_config *config,
                        struct backend_config *backend, struct runner_limits limits,
                        struct runner_info *info, struct error *error);
