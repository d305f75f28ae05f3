/*
 * The SIMT emulator, for tests alone: CUDA kernels run on the CPU, behind an emulated runtime and
 * cuBLAS. This header is what a test can set and observe.
 *
 * A call that breaks a documented rule returns its error, and says why on stderr. Behaviour that is
 * undefined on a real GPU prints "simt: " and the cause, and aborts.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The order of a grid's blocks, a block's warps and a warp's lanes. */
enum simt_order { SIMT_FORWARD, SIMT_REVERSE, SIMT_SHUFFLED };

/* Each is first read from the environment, as in SIMT_N_SMS=8 or SIMT_ORDER=shuffled. */
struct simt_settings {
    enum simt_order order;
    int seed;
    int n_devices;
    int driver_version; /* 12040 is 12.4, and 0 is no driver */
    int capability;     /* 86 is sm_86 */
    int n_sms;
    int memory_mib;
    int fail_after; /* this many more synchronisations succeed, then all calls fail; or -1 */
    int gemm_breaks_capture; /* If 1, cublasGemmEx fails in a capture, and invalidates it. */
};

/* Since the process began. Work that a graph replays counts as that one graph launch. */
struct simt_counters {
    int64_t n_launches, n_graph_launches, n_gemms;
    int64_t n_uploads, n_downloads; /* these two count in graphs too, at each replay */
    int64_t n_synchronisations;
    int64_t n_allocations, n_live_allocations; /* device and pinned */
    int64_t pinned_bytes;                      /* now */
    int64_t n_pageable_uploads;
    int64_t n_loaded_kernels; /* now; a kernel is loaded when it is first launched or captured */
    int64_t n_overlapped_uploads; /* queued while another stream had kernels to run */
};

struct simt_settings simt_get_settings(void);
/* Also clears a sticky error. */
void simt_set_settings(struct simt_settings settings);
struct simt_counters simt_get_counters(void);
void simt_unload_kernels(void);

/*
 * From now on, counts[i] counts cp.async's reads of the 16 bytes at start + 16 i, for i < n. A call
 * with an `n` of 0 ends that.
 */
void simt_count_reads(const void *start, size_t n, int *counts);

#ifdef __cplusplus
}
#endif
