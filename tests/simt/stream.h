/* Streams, whose work waits until something waits for it. All of these need the card's lock. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

enum simt_work_kind { SIMT_OTHER, SIMT_UPLOAD, SIMT_DOWNLOAD };

/* That the card works, and that the stream exists and can take work. */
cudaError_t simt_stream_check(cudaStream_t stream);
/* The same, and that it belongs to this thread's current device, as a kernel's stream must. */
cudaError_t simt_stream_check_current(cudaStream_t stream);

int simt_stream_device(cudaStream_t stream);
bool simt_stream_is_capturing(cudaStream_t stream);

/* Queues or captures a call of `run`. The caller fills in its arguments, which are returned. */
void *simt_stream_add(cudaStream_t stream, enum simt_work_kind kind,
                      void (*run)(const void *arguments), size_t size);

/* Refuses `call`, and spoils the capture, if one is under way that forbids it to this thread. */
cudaError_t simt_stream_forbid_capture(const char *call);

void simt_stream_run_all(void);
