/*
 * A back end runs one program on batches, and owns that model's packed weights and KV pages.
 *
 * One thread at a time may use a back end, though it may be opened on one thread and handed to
 * another. Only `read_page` and `write_page` may be called from other threads meanwhile. A step,
 * which is `submit` and then `collect`, allocates nothing.
 */
#pragma once

#include "common/base/error.h"
#include "kernels/ir/cache_layout.h"

enum { BACKEND_BLANK = -1 }; /* as the source of `copy_page`: a page of zeros */

/* Receives the total time of one kind of kernel. */
typedef void backend_report(const char *kernel, uint64_t n_calls, double ms);

struct backend_config {
    enum weights weights;
    enum kv_type kv_type;
    const char *isa; /* the CPU's instruction set; NULL for the best there is */
    int n_threads;
    int max_tokens, max_seqs, max_outputs; /* in a batch */
    int context;                           /* the longest sequence */
    int n_pages;
    int device;   /* the GPU's index */
    bool unfused; /* Each operation runs as a kernel of its own, so that tests can check those. */
    backend_report *profile; /* If set, GPU kernels are timed, and reported by `close`. */
};

static inline int backend_max_rows(const struct backend_config *config, bool per_output)
{
    return per_output ? config->max_outputs : config->max_tokens;
}

struct backend_needs {
    size_t weight_bytes;
    struct cache_layout layout;
    size_t scratch_bytes; /* for a step's activations; on the GPU, if there is one */
};

struct backend_device {
    char name[256];
    size_t total_bytes, free_bytes;
    int n_sms;              /* streaming multiprocessors */
    size_t sm_shared_bytes; /* each one's shared memory */
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_class *class;
};

struct backend_class {
    const char *name;

    /* Checks that this machine can run the back end, and names the instruction set to be used. */
    int (*probe)(const struct backend_config *config, const char **isa, struct error *error);

    /* Reports the GPU and its free memory. NULL for a back end that uses host memory. */
    int (*describe)(const struct backend_config *config, struct backend_device *out,
                    struct error *error);

    /*
     * The memory that `open` would take. Call it after a successful probe. It ignores `n_pages`,
     * which the caller works out from the result.
     */
    struct backend_needs (*measure)(const struct program *program,
                                    const struct backend_config *config);

    /* The program and its tensors must outlive the back end. */
    int (*open)(const struct program *program, const struct backend_config *config,
                struct backend **out, struct error *error);
    void (*close)(struct backend *backend);

    /*
     * Starts the forward pass. The batch, and all that it points to, must stay unchanged until
     * `collect` returns, with one exception: the bits of the outputs' masks are not read before
     * `collect`, so the caller may compute them while a GPU is busy.
     */
    void (*submit)(struct backend *backend, const struct batch *batch);

    /* Samples, waits, and fills sampled[output]. After a failure, only `close` is of use. */
    int (*collect)(struct backend *backend, struct sampled_token *sampled, struct error *error);

    /*
     * Copies a page, between steps, and waits for the copy. A failure shows at the next `collect`.
     */
    void (*copy_page)(struct backend *backend, int from, int to);

    /*
     * Copy a page to or from `page_bytes` of host memory, in the back end's own layout, and wait
     * for the copy. They return false if the GPU is lost.
     *
     * Any number of threads may call these during a step, without delaying it. The step must not
     * write the page, nor read a page that `write_page` is writing.
     */
    bool (*read_page)(struct backend *backend, int page, void *bytes);
    bool (*write_page)(struct backend *backend, int page, const void *bytes);

    /*
     * Returns a page's memory to the system. The contents are lost, and a write commits it again.
     */
    void (*release_page)(struct backend *backend, int page);
};

extern const struct backend_class backend_cpu, backend_ref;
extern const struct backend_class backend_cuda; /* defined in cuda.so; see module.h */

/*
 * Finds and probes the back end `name`. "auto" settles for the CPU only if there is no NVIDIA
 * driver or this build has no CUDA, and `passed_over` then says which. Any failure of CUDA is
 * -ENODEV.
 */
int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, struct error *passed_over,
                   struct error *error);

void backend_close(struct backend *backend);
DEFINE_CLEANUP(struct backend *, backend_close)
