/*
 * A back end runs one program on batches, and holds that model's KV pages.
 *
 * One thread at a time may use it. It may be opened on one and handed to another. A step, which is
 * `submit` then `collect`, allocates nothing.
 */
#pragma once

#include "common/base/error.h"
#include "kernels/ir/batch.h"
#include "kernels/ir/program.h"

#define BACKEND_NO_DRIVER "no NVIDIA driver is installed"

enum { BACKEND_BLANK = -1 };

typedef void backend_report(const char *kernel, uint64_t n_calls, double ms);

struct backend_config {
    enum weights weights;
    enum kv_type kv_type;
    const char *isa; /* the CPU's instruction set; NULL for the best there is */
    int n_threads;
    int max_tokens, max_seqs, max_outputs; /* in a batch */
    int context;                           /* the longest sequence */
    int n_pages;
    int device;
    bool unfused; /* Each operation runs as a kernel of its own, so that tests can check those. */
    backend_report *profile; /* If set, a card's kernels are timed, and reported at the close. */
};

static inline int backend_max_rows(const struct backend_config *config, bool per_output)
{
    return per_output ? config->max_outputs : config->max_tokens;
}

struct backend_needs {
    size_t weight_bytes, page_bytes;
    size_t scratch_bytes; /* for a step: on the card, or else in the host's address space */
};

struct backend_device {
    char name[256];
    size_t total_bytes, free_bytes;
    int n_processors;
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_class *class;
};

struct backend_class {
    const char *name;

    /* Whether this machine can run it as configured, and with which instructions. */
    int (*probe)(const struct backend_config *config, const char **isa, struct error *error);

    /* The card, as it is now. NULL for a back end that uses the host's memory. */
    int (*describe)(const struct backend_config *config, struct backend_device *out,
                    struct error *error);

    /* After a good probe. It does not read `n_pages`, which is chosen from its result. */
    struct backend_needs (*measure)(const struct program *program,
                                    const struct backend_config *config);

    /* The program and its tensors must outlive the back end. */
    int (*open)(const struct program *program, const struct backend_config *config,
                struct backend **out, struct error *error);
    void (*close)(struct backend *backend);

    /* The batch, and all that it points to, must stay unchanged until `collect` returns. */
    void (*submit)(struct backend *backend, const struct batch *batch);

    /* Waits for the step, and gives a choice for each output. A failure ends the back end. */
    int (*collect)(struct backend *backend, struct sampled_token *sampled, struct error *error);

    /* From BACKEND_BLANK it zeroes. Between steps, and done on return. A failure shows at the next
     * `collect`. */
    void (*copy_page)(struct backend *backend, int from, int to);

    /*
     * A page as `page_bytes` of the host's memory, in the back end's own layout. Any threads may
     * call these at once, beside a step and without holding it up, on pages that the step does not
     * write or, for `write_page`, read. They are done on return, and false if the card is lost.
     */
    bool (*read_page)(struct backend *backend, int page, void *bytes);
    bool (*write_page)(struct backend *backend, int page, const void *bytes);

    /* Gives a page's memory back. Its contents are lost; writing to it commits it again. */
    void (*release_page)(struct backend *backend, int page);
};

extern const struct backend_class backend_cpu, backend_ref;
extern const struct backend_class backend_cuda; /* in the module */

/* Finds and probes the back end `name`. For "auto", `passed_over` says why that is not CUDA, if
 * not. */
int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, struct error *passed_over,
                   struct error *error);

void backend_close(struct backend *backend);
DEFINE_CLEANUP(struct backend *, backend_close)
