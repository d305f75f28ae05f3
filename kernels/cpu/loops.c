/* Run-time dispatch among the instruction sets. This file is compiled for the baseline. */
#include "kernels/cpu/loops.h"

#include <errno.h>
#include <sys/auxv.h>

int loops_choose(const char *isa, const struct loops **out, struct error *error)
{
#ifdef __x86_64__
    /* Every processor with these two has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
    const struct {
        const struct loops *loops;
        bool runs;
    } best_first[] = {
#ifdef __x86_64__
        {&loops_avx512, avx2 && avx512},
        {&loops_avx2, avx2},
#elif defined(__aarch64__)
        {&loops_neon, getauxval(AT_HWCAP) & HWCAP_ASIMDDP},
#endif
        {&loops_portable, true},
    };

    for (size_t i = 0; i < ARRAY_SIZE(best_first); i++) {
        if (best_first[i].runs && (!isa || strcmp(isa, best_first[i].loops->isa) == 0)) {
            *out = best_first[i].loops;
            return 0;
        }
    }
    return error_set(error, ENOTSUP, "this processor cannot run the %s loops; use --isa auto", isa);
}
