/*
 * A back end runs one program on batches, and holds that model's KV pages.
 *
 * One thread at a time may use it. It may be opened on one and handed to another. A step, which is
 * `submit` then `collect`, allocates nothing.
 */
#pragma once

#include "base/error.h"
#include "kernels/batch.h"
#include "kernels/program.h"

struct backend_config {
    bool quantise;   /* matrices as q8_0, meeting int8 activations */
    const char *isa; /* the CPU's instruction set; NULL for the best there is */
    int n_threads;
    int max_tokens, max_seqs, max_outputs; /* in a batch */
    int context;                           /* the longest sequence */
    int n_pages;
};

struct backend_needs {
    size_t weight_bytes, page_bytes;
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_class *class;
};

struct backend_class {
    const char *name;

    /* Whether this machine can run it as configured, and with which instructions. */
    int (*probe)(const struct backend_config *config, const char **isa, struct error *error);

    /* After a good probe. Reads neither `context` nor `n_pages`, which are chosen from its result.
     */
    struct backend_needs (*measure)(const struct program *program,
                                    const struct backend_config *config);

    /* The program and its tensors must outlive the back end. */
    int (*open)(const struct program *program, const struct backend_config *config,
                struct backend **out, struct error *error);
    void (*close)(struct backend *backend);

    /* The batch, and all that it points to, must stay unchanged until `collect` returns. */
    void (*submit)(struct backend *backend, const struct batch *batch);

    /* Waits for the step, and gives a choice for each output. A failure ends the back end. */
    int (*collect)(struct backend *backend, struct choice *choices, struct error *error);

    /* Gives a page's memory back. Its contents are lost; writing to it commits it again. */
    void (*release_page)(struct backend *backend, int page);
};

extern const struct backend_class backend_cpu, backend_ref;

/* Finds and probes the back end `name`, or for "auto" the best. *why explains an automatic choice.
 */
int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, const char **why,
                   struct error *error);

void backend_close(struct backend *backend);
DEFINE_CLEANUP(struct backend *, backend_close)
