/* Streams, which run their work only when something waits for it. Callers hold SIMT_LOCK(). */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

enum simt_work_kind { SIMT_OTHER, SIMT_KERNEL, SIMT_UPLOAD, SIMT_DOWNLOAD };

/* Checks that the GPU works, and that the stream exists and can take work. */
cudaError_t simt_stream_check(cudaStream_t stream);
/* Also checks that the stream is on this thread's current device, as a kernel's must be. */
cudaError_t simt_stream_check_current(cudaStream_t stream);

int simt_stream_device(cudaStream_t stream);
bool simt_stream_is_capturing(cudaStream_t stream);

/* Queues or captures a call of `run`. The caller fills in its arguments, which are returned. */
void *simt_stream_add(cudaStream_t stream, enum simt_work_kind kind,
                      void (*run)(const void *arguments), size_t size);

/* Makes the stream's capture fail because of `call`, and returns that call's error. */
cudaError_t simt_stream_invalidate_capture(cudaStream_t stream, const char *call);

/* If a capture in progress forbids `call` on this thread, invalidates the capture and fails. */
cudaError_t simt_stream_forbid_capture(const char *call);

void simt_stream_run_all(void);
