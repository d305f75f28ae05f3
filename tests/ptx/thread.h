/* Starts a translated kernel's threads, and tells the rest of the runtime which one is running. */
#pragma once

#include "common/base/macros.h"
#include "tests/ptx/runtime.h"
#include "tests/simt/block.h"

/* Runs the emulator's current thread to its end. A block's threads get the same arguments. */
void ptx_thread_run(const struct ptx_kernel *kernel, const void *parameters,
                    uint32_t dynamic_bytes);

/* The instruction at `line` of the running kernel. */
struct simt_site ptx_thread_site(int line);
_Noreturn void ptx_thread_abort(int line, const char *format, ...) PRINTF(2, 3);

static inline unsigned ptx_thread_lane(void)
{
    return threadIdx.x % SIMT_WARP_SIZE;
}
