/*
 * Streams, graphs and events.
 *
 * A piece of work holds its arguments by value, so a graph is a list of work, and launching it
 * appends a copy to a stream.
 */
#include "tests/simt/stream.h"

#include <pthread.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "tests/simt/gpu.h"
#include "tests/simt/memory.h"

struct work {
    struct list link;
    enum simt_work_kind kind;
    void (*run)(const void *arguments);
    size_t size;
    max_align_t arguments[];
};

struct CUgraph_st {
    struct list work;
};

struct CUgraphExec_st {
    struct list work;
};

struct CUstream_st {
    struct list link, work;
    int device;
    struct {
        cudaGraph_t graph; /* NULL unless capturing */
        enum cudaStreamCaptureMode mode;
        pthread_t thread;
        bool invalidated;
    } capture;
};

struct CUevent_st {
    cudaStream_t stream;     /* of the latest record */
    int64_t n_queued, n_run; /* records */
    int n_waits;             /* queued by cudaStreamWaitEvent, and not yet run */
    bool has_clock, timed;
    int64_t ns;
};

static struct list streams = {&streams, &streams};

static void *append(struct list *list, enum simt_work_kind kind, void (*run)(const void *),
                    size_t size)
{
    struct work *work = simt_gpu_allocate(sizeof *work + size);
    *work = (struct work){.kind = kind, .run = run, .size = size};
    list_insert_before(list, &work->link);
    return work->arguments;
}

static void discard(struct list *list)
{
    list_for_each (struct work, work, list, link)
        free(work);
    list_init(list);
}

/* The point at which an event was recorded for the nth time. */
struct mark {
    cudaStream_t stream;
    cudaEvent_t event; /* NULL for the stream's end */
    int64_t n;
};

static bool is_reached(struct mark mark)
{
    return mark.event ? mark.event->n_run >= mark.n : list_empty(&mark.stream->work);
}

/* Runs no more than the mark needs, so that a missing wait gives a wrong result. */
static void run_to(struct mark mark)
{
    while (!is_reached(mark)) {
        struct work *work = list_first(&mark.stream->work, struct work, link);
        list_remove(&work->link);
        work->run(work->arguments);
        free(work);
    }
}

static void synchronise(struct mark mark)
{
    if (simt_gpu.sticky || is_reached(mark))
        return;
    simt_memory_open();
    run_to(mark);
    simt_memory_close();
}

static void run_stream(cudaStream_t stream)
{
    synchronise((struct mark){.stream = stream});
    discard(&stream->work);
}

void simt_stream_run_all(void)
{
    list_for_each (struct CUstream_st, stream, &streams, link)
        run_stream(stream);
}

static cudaError_t check_exists(cudaStream_t stream)
{
    list_for_each (struct CUstream_st, each, &streams, link) {
        if (each == stream)
            return cudaSuccess;
    }
    return simt_gpu_refuse(cudaErrorInvalidResourceHandle, "%s",
                           stream ? "no such stream" : "the default stream is not emulated");
}

cudaError_t simt_stream_check(cudaStream_t stream)
{
    SIMT_TRY(simt_gpu_check());
    SIMT_TRY(check_exists(stream));
    return stream->capture.invalidated ? simt_gpu_fail(cudaErrorStreamCaptureInvalidated)
                                       : cudaSuccess;
}

cudaError_t simt_stream_check_current(cudaStream_t stream)
{
    SIMT_TRY(simt_stream_check(stream));
    if (stream->device != simt_gpu_device())
        return simt_gpu_refuse(cudaErrorInvalidResourceHandle,
                               "the stream is on device %d, but this thread's device is %d",
                               stream->device, simt_gpu_device());
    return cudaSuccess;
}

int simt_stream_device(cudaStream_t stream)
{
    return stream->device;
}

bool simt_stream_is_capturing(cudaStream_t stream)
{
    return stream->capture.graph;
}

static bool another_has_kernels(cudaStream_t stream)
{
    list_for_each (struct CUstream_st, other, &streams, link)
        list_for_each (struct work, work, &other->work, link)
            if (other != stream && work->kind == SIMT_KERNEL)
                return true;
    return false;
}

void *simt_stream_add(cudaStream_t stream, enum simt_work_kind kind,
                      void (*run)(const void *arguments), size_t size)
{
    if (stream->capture.graph)
        return append(&stream->capture.graph->work, kind, run, size);
    simt_gpu.counters.n_uploads += kind == SIMT_UPLOAD;
    simt_gpu.counters.n_overlapped_uploads += kind == SIMT_UPLOAD && another_has_kernels(stream);
    simt_gpu.counters.n_downloads += kind == SIMT_DOWNLOAD;
    return append(&stream->work, kind, run, size);
}

cudaError_t simt_stream_invalidate_capture(cudaStream_t stream, const char *call)
{
    stream->capture.invalidated = true;
    return simt_gpu_refuse(cudaErrorStreamCaptureUnsupported, "%s during a capture", call);
}

cudaError_t simt_stream_forbid_capture(const char *call)
{
    list_for_each (struct CUstream_st, stream, &streams, link) {
        if (!stream->capture.graph || stream->capture.mode == cudaStreamCaptureModeRelaxed)
            continue;
        if (stream->capture.mode == cudaStreamCaptureModeGlobal ||
            pthread_equal(stream->capture.thread, pthread_self()))
            return simt_stream_invalidate_capture(stream, call);
    }
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    if (flags & ~cudaStreamNonBlocking)
        return simt_gpu_refuse(cudaErrorInvalidValue, "unknown stream flags %#x", flags);
    cudaStream_t stream = *pStream = simt_gpu_allocate(sizeof *stream);
    stream->device = simt_gpu_device();
    list_init(&stream->work);
    list_insert_before(&streams, &stream->link);
    return cudaSuccess;
}

static void free_graph(cudaGraph_t graph)
{
    if (graph)
        discard(&graph->work);
    free(graph);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(check_exists(stream));
    run_stream(stream);
    free_graph(stream->capture.graph);
    list_remove(&stream->link);
    free(stream);
    return simt_gpu_check();
}

static void count_synchronisation(void)
{
    simt_gpu.counters.n_synchronisations++;
    if (simt_gpu.settings.fail_after >= 0 && simt_gpu.settings.fail_after-- == 0)
        simt_gpu.sticky = cudaErrorIllegalAddress;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    if (stream->capture.graph)
        return simt_stream_invalidate_capture(stream, "cudaStreamSynchronize");
    SIMT_TRY(simt_stream_forbid_capture("cudaStreamSynchronize"));
    count_synchronisation();
    run_stream(stream);
    return simt_gpu_check();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    if (stream->capture.graph)
        return simt_gpu_refuse(cudaErrorIllegalState, "the stream is already capturing");
    stream->capture.graph = simt_gpu_allocate(sizeof *stream->capture.graph);
    stream->capture.mode = mode;
    stream->capture.thread = pthread_self();
    list_init(&stream->capture.graph->work);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    SIMT_LOCK();
    SIMT_TRY(check_exists(stream));
    if (!stream->capture.graph)
        return simt_gpu_refuse(cudaErrorIllegalState, "the stream is not capturing");
    if (stream->capture.mode != cudaStreamCaptureModeRelaxed &&
        !pthread_equal(stream->capture.thread, pthread_self()))
        return simt_gpu_fail(cudaErrorStreamCaptureWrongThread);
    cudaError_t error = simt_stream_check(stream);
    if (error)
        free_graph(TAKE(stream->capture.graph));
    *pGraph = TAKE(stream->capture.graph);
    stream->capture.invalidated = false;
    return error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    if (!graph)
        return simt_gpu_refuse(cudaErrorInvalidValue, "cudaGraphInstantiate: no graph");
    cudaGraphExec_t copy = *pGraphExec = simt_gpu_allocate(sizeof *copy);
    list_init(&copy->work);
    list_for_each (struct work, work, &graph->work, link)
        memcpy(append(&copy->work, work->kind, work->run, work->size), work->arguments, work->size);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check_current(stream));
    if (!graphExec)
        return simt_gpu_refuse(cudaErrorInvalidValue, "cudaGraphLaunch: no graph");
    if (stream->capture.graph)
        return simt_stream_invalidate_capture(stream, "cudaGraphLaunch");
    simt_gpu.counters.n_graph_launches++;
    list_for_each (struct work, work, &graphExec->work, link)
        memcpy(simt_stream_add(stream, work->kind, work->run, work->size), work->arguments,
               work->size);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    SIMT_LOCK();
    if (!graph)
        return simt_gpu_refuse(cudaErrorInvalidValue, "cudaGraphDestroy: no graph");
    free_graph(graph);
    return simt_gpu_check();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    SIMT_LOCK();
    if (!graphExec)
        return simt_gpu_refuse(cudaErrorInvalidValue, "cudaGraphExecDestroy: no graph");
    discard(&graphExec->work);
    free(graphExec);
    return simt_gpu_check();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    *event = simt_gpu_allocate(sizeof **event);
    (*event)->has_clock = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, 0);
}

static bool is_pending(cudaEvent_t event)
{
    return event->n_run < event->n_queued;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    SIMT_LOCK();
    if (!event)
        return simt_gpu_refuse(cudaErrorInvalidResourceHandle, "cudaEventDestroy: no event");
    if (is_pending(event) || event->n_waits)
        simt_stream_run_all();
    free(event);
    return simt_gpu_check();
}

static void run_record(const void *arguments)
{
    cudaEvent_t event = *(const cudaEvent_t *)arguments;
    event->n_run++;
    event->ns = clock_ns();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    if (!event)
        return simt_gpu_refuse(cudaErrorInvalidResourceHandle, "cudaEventRecord: no event");
    /* In a capture an event only marks a dependency, and a replay does not record it. */
    event->timed = event->has_clock && !stream->capture.graph;
    if (!stream->capture.graph) {
        if (is_pending(event) && event->stream != stream)
            simt_gpu_abort("an event that is pending on two streams is not emulated");
        event->stream = stream;
        event->n_queued++;
        *(cudaEvent_t *)simt_stream_add(stream, SIMT_OTHER, run_record, sizeof event) = event;
    }
    return cudaSuccess;
}

static struct mark latest_record(cudaEvent_t event)
{
    return (struct mark){event->stream, event, event->n_queued};
}

static void run_wait(const void *arguments)
{
    const struct mark *mark = arguments;
    run_to(*mark);
    mark->event->n_waits--;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    SIMT_LOCK();
    SIMT_TRY(simt_stream_check(stream));
    if (!event || flags || stream->capture.graph)
        return simt_gpu_refuse(cudaErrorInvalidValue,
                               "cudaStreamWaitEvent: needs an event, no flags and no capture");
    event->n_waits++;
    *(struct mark *)simt_stream_add(stream, SIMT_OTHER, run_wait, sizeof(struct mark)) =
        latest_record(event);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    if (!event)
        return simt_gpu_refuse(cudaErrorInvalidResourceHandle, "cudaEventSynchronize: no event");
    SIMT_TRY(simt_stream_forbid_capture("cudaEventSynchronize"));
    count_synchronisation();
    synchronise(latest_record(event));
    return simt_gpu_check();
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    SIMT_LOCK();
    SIMT_TRY(simt_gpu_check());
    if (!start || !end || !start->timed || !end->timed)
        return simt_gpu_refuse(cudaErrorInvalidResourceHandle,
                               "cudaEventElapsedTime: an event was not recorded outside a capture");
    if (is_pending(start) || is_pending(end))
        return cudaErrorNotReady;
    *ms = (float)(end->ns - start->ns) / NS_PER_MS;
    return cudaSuccess;
}
