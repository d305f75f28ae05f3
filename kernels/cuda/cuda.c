/*
 * The CUDA back end. `submit` queues one upload and the plan's launches, which are the forward
 * pass. `collect` queues the sampling kernel and one download of its tokens, and waits. If there
 * are penalties or masks, `collect` first uploads them on a second stream, beside the forward pass.
 *
 * A decode step is hundreds of short kernels, so the cost of launching them would show. It
 * therefore replays a CUDA graph. A graph has fixed grids and arguments, so one is captured at load
 * for each of a series of batch sizes, the buckets, and a batch is padded to the next of them. All
 * that varies between steps is in the upload, which the kernels read from device memory.
 *
 * A sequence of up to DECODE_ROWS_MAX rows, such as a decode with its draft, can be in such a
 * batch.
 */
#include <assert.h>
#include <pthread.h>

#include "common/base/alloc.h"
#include "kernels/cuda/load.h"
#include "kernels/cuda/logit_edits.h"
#include "kernels/cuda/profile.h"
#include "kernels/cuda/stream.h"
#include "kernels/cuda/transfer.h"
#include "kernels/cuda/upload.h"

enum { WORKSPACE_BYTES = 32 << 20, PINNED_MAX = 4 << 20, BUCKETS_MAX = 32, GRAPH_ROWS_MAX = 512 };
enum { DECODE_ROWS_MAX = 16 };

/* Freeing synchronises the whole device, which would invalidate another thread's capture. */
static pthread_mutex_t capture_lock = PTHREAD_MUTEX_INITIALIZER;

struct bucket {
    int size;
    cudaGraphExec_t graph; /* NULL when profiling, which times each launch */
};

struct cuda {
    struct backend backend;
    struct backend_config config;
    struct regions regions;
    void *workspace; /* cuBLAS's, so that it allocates nothing during a capture */
    struct cuda_plan plan;
    struct stream stream;
    struct transfers transfers;
    struct upload upload;
    struct logit_edits edits;
    int32_t *device_edits;
    void *pinned, *pinned_edits; /* each up to PINNED_MAX bytes */
    cudaEvent_t edits_copied;
    struct sampled_token *sampled; /* [max_outputs], pinned */
    struct bucket buckets[BUCKETS_MAX];
    int n_buckets;
    struct profile *profile; /* or NULL */

    const struct batch *batch; /* of the running step */
    struct step_input input;   /* of the running step */
    int result;                /* the first failure, which every `collect` then reports */
    struct error error;
};

static int launch_all(struct cuda *cuda, const struct step_input *in, struct error *error)
{
    if (cuda->profile)
        TRY(profile_mark(cuda->profile, NULL, cuda->stream.cuda, error));
    for (int i = 0; i < cuda->plan.n_launches; i++) {
        const char *name;
        TRY(stream_launch(&cuda->stream, &cuda->plan.launches[i], in, &name, error));
        if (cuda->profile && name)
            TRY(profile_mark(cuda->profile, name, cuda->stream.cuda, error));
    }
    return 0;
}

/*
 * The largest possible upload, in which every sequence has penalties over a whole context, exceeds
 * a hundred megabytes. So an upload is written to pageable memory, which costs nothing until it is
 * touched, and is copied to pinned memory only if it has a usual size.
 */
static int send_words(int32_t *to, const int32_t *words, size_t n_words, void *pinned,
                      cudaStream_t stream, struct error *error)
{
    size_t size = n_words * sizeof *words;
    const void *from = size <= PINNED_MAX ? memcpy(pinned, words, size) : words;
    TRY_CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, stream));
    return 0;
}

static int send_upload(struct cuda *cuda, struct error *error)
{
    const struct upload *upload = &cuda->upload;
    return send_words(upload->device, upload->host, upload->n_words, cuda->pinned,
                      cuda->stream.cuda, error);
}

/* The smallest bucket that holds the batch, or NULL if the batch has to be launched directly. */
static const struct bucket *find_bucket(const struct cuda *cuda, const struct batch *batch)
{
    bool all_decodes = batch->n_outputs > 0;
    for (int i = 0; i < batch->n_seqs; i++)
        all_decodes &= batch->seqs[i].n_rows <= DECODE_ROWS_MAX;
    for (int i = 0; all_decodes && i < cuda->n_buckets; i++)
        if (cuda->buckets[i].size >= MAX(MAX(batch->n_tokens, batch->n_seqs), batch->n_outputs))
            return &cuda->buckets[i];
    return NULL;
}

static int queue_forward_pass(struct cuda *cuda, struct error *error)
{
    const struct bucket *bucket = find_bucket(cuda, cuda->batch);
    cuda->input = upload_write(&cuda->upload, cuda->batch, bucket ? bucket->size : 0);
    TRY_CUDA(cudaSetDevice(cuda->config.device)); /* The current device is per thread. */
    TRY(send_upload(cuda, error));
    if (!bucket || !bucket->graph)
        return launch_all(cuda, &cuda->input, error);
    TRY_CUDA(cudaGraphLaunch(bucket->graph, cuda->stream.cuda));
    return 0;
}

static void cuda_submit(struct backend *backend, const struct batch *batch)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    cuda->batch = batch;
    if (cuda->result >= 0)
        cuda->result = queue_forward_pass(cuda, &cuda->error);
}

/* The kernel is in no graph. Its launch costs nothing, since the GPU is still busy. */
static int queue_sampling(struct cuda *cuda, struct error *error)
{
    const struct stream *stream = &cuda->stream;
    const struct sample_args *args = &cuda->plan.sample;
    size_t n_words = logit_edits_write(&cuda->edits, cuda->batch);
    TRY_CUDA(cudaSetDevice(cuda->config.device));
    if (n_words > 0) {
        TRY(send_words(cuda->device_edits, cuda->edits.words, n_words, cuda->pinned_edits,
                       stream->copies, error));
        TRY_CUDA(cudaEventRecord(cuda->edits_copied, stream->copies));
        TRY_CUDA(cudaStreamWaitEvent(stream->cuda, cuda->edits_copied, 0));
    }
    struct step_input in = cuda->input;
    in.n_outputs = cuda->batch->n_outputs; /* without a bucket's padding */
    TRY_CUDA(kernel_sample(args, &in, n_words > 0 ? cuda->device_edits : NULL, stream->cuda));
    if (cuda->profile)
        TRY(profile_mark(cuda->profile, "sample", stream->cuda, error));
    TRY_CUDA(cudaMemcpyAsync(cuda->sampled, args->sampled, in.n_outputs * sizeof *cuda->sampled,
                             cudaMemcpyDeviceToHost, stream->cuda));
    return 0;
}

static int cuda_collect(struct backend *backend, struct sampled_token *sampled, struct error *error)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    if (cuda->result >= 0 && cuda->batch->n_outputs > 0)
        cuda->result = queue_sampling(cuda, &cuda->error);
    if (cuda->result < 0) {
        *error = cuda->error;
        return cuda->result;
    }
    TRY_CUDA(cudaStreamSynchronize(cuda->stream.cuda));
    for (int i = 0; i < cuda->batch->n_outputs; i++)
        sampled[i] = cuda->sampled[i];
    return cuda->profile ? profile_collect(cuda->profile, error) : 0;
}

/* Ends a capture whose launches gave `result`, and instantiates the graph. */
static int end_capture(struct cuda *cuda, int result, cudaGraphExec_t *out, struct error *error)
{
    cudaGraph_t graph = NULL;
    cudaError_t status = cudaStreamEndCapture(cuda->stream.cuda, &graph);
    if (result >= 0 && status == cudaSuccess)
        status = cudaGraphInstantiate(out, graph, 0);
    cudaError_t destroyed = graph ? cudaGraphDestroy(graph) : cudaSuccess;
    status = status != cudaSuccess ? status : destroyed;
    return result < 0 ? result : device_check_cuda(status, "capturing a graph", error);
}

static int capture(struct cuda *cuda, struct bucket *bucket, struct error *error)
{
    /* A run on padding alone, since cuBLAS may initialise at the first use of a shape. */
    struct step_input in =
        upload_write(&cuda->upload, &(struct batch){.seqs = &(struct batch_seq){0}}, bucket->size);
    TRY(send_upload(cuda, error));
    TRY(launch_all(cuda, &in, error));
    TRY_CUDA(cudaStreamSynchronize(cuda->stream.cuda));

    TRY_CUDA(cudaStreamBeginCapture(cuda->stream.cuda, cudaStreamCaptureModeThreadLocal));
    return end_capture(cuda, launch_all(cuda, &in, error), &bucket->graph, error);
}

/* The series is 1, 2, 4, 8, 16, 24, 32, 48, 64, 96 and so on, and ends with `largest`. */
static int next_size(int size, int largest)
{
    int power = 1 << (31 - __builtin_clz(size | 1));
    return MIN(size + (size < 16 ? power : power / 2), largest);
}

static int make_buckets(struct cuda *cuda, struct error *error)
{
    const struct backend_config *config = &cuda->config;
    int largest =
        MIN(MIN(config->max_seqs, GRAPH_ROWS_MAX), MIN(config->max_tokens, config->max_outputs));
    for (int size = 0; size < largest; cuda->n_buckets++) {
        cuda->buckets[cuda->n_buckets].size = size = next_size(size, largest);
        if (!config->profile)
            TRY(capture(cuda, &cuda->buckets[cuda->n_buckets], error));
    }
    return 0;
}

static int launch_and_sample(struct cuda *cuda, const struct step_input *in, struct error *error)
{
    TRY(launch_all(cuda, in, error));
    TRY_CUDA(kernel_sample(&cuda->plan.sample, in, NULL, cuda->stream.cuda));
    return 0;
}

/*
 * Captures all the launches of a step, and discards the graph. cuBLAS does not promise that a
 * shape's first use can be captured, and serving never needs that. So if the capture fails, the
 * step is run, and only a failure of that run counts.
 */
static int rehearse(struct cuda *cuda, const struct batch *batch, struct error *error)
{
    struct step_input in = upload_write(&cuda->upload, batch, 0);
    /* The relaxed mode lets cuBLAS allocate, if it needs to for a new shape. */
    TRY_CUDA(cudaStreamBeginCapture(cuda->stream.cuda, cudaStreamCaptureModeRelaxed));
    cudaGraphExec_t graph = NULL;
    if (end_capture(cuda, launch_and_sample(cuda, &in, error), &graph, error) >= 0) {
        TRY_CUDA(cudaGraphExecDestroy(graph));
        return 0;
    }
    cudaGetLastError(); /* The next launch would report the capture's error. */
    TRY(send_upload(cuda, error));
    TRY(launch_and_sample(cuda, &in, error));
    TRY_CUDA(cudaStreamSynchronize(cuda->stream.cuda));
    return 0;
}

/* Rehearses a step of `size` rows of prompts, at the context's start and at its end. */
static int rehearse_size(struct cuda *cuda, int size, struct error *error)
{
    const struct backend_config *config = &cuda->config;
    CLEANUP(freep) int32_t *zeros = xcalloc(MAX(size, config->context), sizeof *zeros);
    CLEANUP(freep) struct batch_seq *seqs = xcalloc(config->max_seqs, sizeof *seqs);
    CLEANUP(freep) struct batch_output *outputs = xcalloc(config->max_outputs, sizeof *outputs);
    for (int at_end = 0; at_end < 2; at_end++) {
        struct batch batch = {zeros, seqs, outputs, .n_outputs = MIN(size, config->max_outputs)};
        while (batch.n_tokens < size && batch.n_seqs < config->max_seqs) {
            int n = MIN(size - batch.n_tokens, config->context);
            struct batch_seq *seq = &seqs[batch.n_seqs++];
            *seq =
                (struct batch_seq){batch.n_tokens, n, .position = at_end ? config->context - n : 0};
            for (int i = 0; i < cuda->plan.layout.n_groups; i++)
                seq->block_tables[i] = zeros;
            batch.n_tokens += n;
        }
        TRY(rehearse(cuda, &batch, error));
    }
    return 0;
}

/*
 * CUDA loads a kernel at its first use, which would stall a user's step, and could then fail for
 * lack of memory. Which kernels a step uses, ours or cuBLAS's, depends on its size and its place in
 * the context. So this rehearses a series of sizes, and one row more than each, since the choice
 * tends to change just above a round size. Making a graph loads the kernels without running them,
 * which would take seconds.
 */
static int warm_up(struct cuda *cuda, struct error *error)
{
    for (int size = 0; size < cuda->config.max_tokens;) {
        int above = size + 1;
        size = next_size(size, cuda->config.max_tokens);
        if (above < size)
            TRY(rehearse_size(cuda, above, error));
        TRY(rehearse_size(cuda, size, error));
    }
    return 0;
}

static size_t upload_bytes(const struct backend_config *config, const struct cuda_plan *plan)
{
    return upload_capacity(config, &plan->layout) * sizeof(int32_t);
}

static size_t edits_bytes(const struct program *program, const struct backend_config *config)
{
    return logit_edits_capacity(config, program->vocab_size) * sizeof(int32_t);
}

static int allocate(struct cuda *cuda, const struct program *program, struct error *error)
{
    const struct backend_config *config = &cuda->config;
    struct regions *regions = &cuda->regions;
    CLEANUP(cuda_plan_free) struct cuda_plan sizes;
    TRY(cuda_plan_build(&sizes, program, config, (struct regions){0}, error));
    TRY_CUDA(cudaMalloc((void **)&regions->weights, sizes.weight_bytes));
    TRY_CUDA(cudaMalloc((void **)&regions->scratch, sizes.scratch_bytes));
    TRY_CUDA(cudaMalloc((void **)&regions->pages, config->n_pages * sizes.layout.page_bytes));
    TRY_CUDA(cudaMalloc(&cuda->workspace, WORKSPACE_BYTES));
    size_t upload_size = upload_bytes(config, &sizes);
    cuda->upload.layout = sizes.layout;
    cuda->upload.host = xmalloc(upload_size);
    TRY_CUDA(cudaMalloc((void **)&cuda->upload.device, upload_size));
    TRY_CUDA(cudaMallocHost(&cuda->pinned, MIN(upload_size, PINNED_MAX)));
    TRY_CUDA(cudaMalloc((void **)&cuda->device_edits, edits_bytes(program, config)));
    TRY_CUDA(cudaMallocHost(&cuda->pinned_edits, MIN(edits_bytes(program, config), PINNED_MAX)));
    TRY_CUDA(cudaMallocHost((void **)&cuda->sampled, config->max_outputs * sizeof *cuda->sampled));
    /* The padding of the matmuls' inputs is never written, and must be zero. */
    TRY_CUDA(cudaMemsetAsync(regions->scratch, 0, sizes.scratch_bytes, cuda->stream.cuda));
    return cuda_plan_build(&cuda->plan, program, config, *regions, error);
}

static int set_up(struct cuda *cuda, const struct program *program, struct error *error)
{
    struct stream *stream = &cuda->stream;
    struct backend_device gpu;
    TRY(device_describe(&cuda->config, &gpu, error));
    *stream = (struct stream){.plan = &cuda->plan, .gpu = {gpu.n_sms, gpu.sm_shared_bytes}};
    cuda->upload.attention.n_sms = gpu.n_sms;
    TRY_CUDA(cudaStreamCreateWithFlags(&stream->cuda, cudaStreamNonBlocking));
    TRY_CUDA(cudaStreamCreateWithFlags(&stream->copies, cudaStreamNonBlocking));
    TRY_CUDA(cudaEventCreateWithFlags(&cuda->edits_copied, cudaEventDisableTiming));
    TRY(allocate(cuda, program, error));
    TRY(transfers_open(&cuda->transfers, cuda->config.device, cuda->plan.layout.page_bytes, error));
    TRY_CUBLAS(cublasCreate(&stream->cublas));
    TRY_CUBLAS(cublasSetStream(stream->cublas, stream->cuda)); /* It resets the workspace. */
    TRY_CUBLAS(cublasSetWorkspace(stream->cublas, cuda->workspace, WORKSPACE_BYTES));
    TRY_CUDA(kernel_attention_prepare());
    TRY_CUDA(kernel_matmul_prepare());

    struct loader loader = {.stream = stream};
    int r = loader_run(&loader, error);
    pthread_mutex_lock(&capture_lock);
    loader_destroy(&loader);
    if (r >= 0 && (r = make_buckets(cuda, error)) >= 0)
        r = warm_up(cuda, error);
    pthread_mutex_unlock(&capture_lock);
    if (r >= 0 && cuda->config.profile)
        r = profile_new(cuda->plan.n_launches + 1, &cuda->profile, error);
    return r;
}

/* No call is checked: after a sticky error all of them fail, and nothing more can be done. */
static void cuda_close(struct backend *backend)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    pthread_mutex_lock(&capture_lock);
    cudaSetDevice(cuda->config.device);
    profile_free(cuda->profile, cuda->config.profile);
    for (int i = 0; i < cuda->n_buckets && cuda->buckets[i].graph; i++)
        cudaGraphExecDestroy(cuda->buckets[i].graph);
    if (cuda->stream.cublas)
        cublasDestroy(cuda->stream.cublas);
    cudaStream_t streams[] = {cuda->stream.cuda, cuda->stream.copies};
    for (size_t i = 0; i < ARRAY_SIZE(streams) && streams[i]; i++) {
        cudaStreamSynchronize(streams[i]);
        cudaStreamDestroy(streams[i]);
    }
    if (cuda->edits_copied)
        cudaEventDestroy(cuda->edits_copied);
    transfers_close(&cuda->transfers);
    void *on_device[] = {cuda->regions.weights, cuda->regions.scratch, cuda->regions.pages,
                         cuda->workspace,       cuda->upload.device,   cuda->device_edits};
    for (size_t i = 0; i < ARRAY_SIZE(on_device); i++)
        cudaFree(on_device[i]);
    cudaFreeHost(cuda->pinned);
    cudaFreeHost(cuda->pinned_edits);
    cudaFreeHost(cuda->sampled);
    cudaGetLastError();
    pthread_mutex_unlock(&capture_lock);
    cuda_plan_free(&cuda->plan);
    free(cuda->upload.host);
    logit_edits_destroy(&cuda->edits);
    free(cuda);
}

static int cuda_open(const struct program *program, const struct backend_config *config,
                     struct backend **out, struct error *error)
{
    struct cuda *cuda = xmalloc(sizeof *cuda);
    *cuda = (struct cuda){
        .backend = {&backend_cuda},
        .config = *config,
        .upload.attention = attention_limits_for(program, config),
    };
    logit_edits_init(&cuda->edits, config, program->vocab_size);
    int r = set_up(cuda, program, error);
    if (r < 0)
        cuda_close(&cuda->backend);
    else
        *out = &cuda->backend;
    return r;
}

static struct backend_needs cuda_measure(const struct program *program,
                                         const struct backend_config *config)
{
    CLEANUP(cuda_plan_free) struct cuda_plan plan;
    struct error reported_by_open;
    cuda_plan_build(&plan, program, config, (struct regions){0}, &reported_by_open);
    return (struct backend_needs){plan.weight_bytes, plan.layout,
                                  plan.scratch_bytes + WORKSPACE_BYTES +
                                      upload_bytes(config, &plan) + edits_bytes(program, config)};
}

static char *page_at(const struct cuda *cuda, int page)
{
    assert(page >= 0 && page < cuda->config.n_pages);
    return cuda->regions.pages + page * cuda->plan.layout.page_bytes;
}

/* Waits for the copy, since a transfer of the same page on another stream may come next. */
static int copy_page(const struct cuda *cuda, int from, int to, struct error *error)
{
    TRY_CUDA(cudaSetDevice(cuda->config.device));
    if (from == BACKEND_BLANK)
        TRY_CUDA(
            cudaMemsetAsync(page_at(cuda, to), 0, cuda->plan.layout.page_bytes, cuda->stream.cuda));
    else
        TRY_CUDA(cudaMemcpyAsync(page_at(cuda, to), page_at(cuda, from),
                                 cuda->plan.layout.page_bytes, cudaMemcpyDeviceToDevice,
                                 cuda->stream.cuda));
    TRY_CUDA(cudaStreamSynchronize(cuda->stream.cuda));
    return 0;
}

static void cuda_copy_page(struct backend *backend, int from, int to)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    if (cuda->result >= 0)
        cuda->result = copy_page(cuda, from, to, &cuda->error);
}

static bool cuda_read_page(struct backend *backend, int page, void *bytes)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    struct error seen_by_the_next_step;
    return transfers_read(&cuda->transfers, page_at(cuda, page), bytes, &seen_by_the_next_step) >=
           0;
}

static bool cuda_write_page(struct backend *backend, int page, const void *bytes)
{
    struct cuda *cuda = CONTAINER_OF(backend, struct cuda, backend);
    struct error seen_by_the_next_step;
    return transfers_write(&cuda->transfers, page_at(cuda, page), bytes, &seen_by_the_next_step) >=
           0;
}

/* The pages are one allocation, so none can be freed alone. */
static void cuda_release_page(struct backend *backend, int page)
{
}

const struct backend_class backend_cuda = {
    .name = "cuda",
    .probe = device_probe,
    .describe = device_describe,
    .measure = cuda_measure,
    .open = cuda_open,
    .close = cuda_close,
    .submit = cuda_submit,
    .collect = cuda_collect,
    .copy_page = cuda_copy_page,
    .read_page = cuda_read_page,
    .write_page = cuda_write_page,
    .release_page = cuda_release_page,
};
