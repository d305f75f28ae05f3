/* In kvserved-simt, these take the place of loading the real module, and of the self-test. */
#include "kernels/module.h"

#include <stdlib.h>

#include "libkv/selftest/selftest.h"

int module_load_cuda(const struct backend_class **out, struct error *error)
{
    *out = &backend_cuda;
    return 0;
}

__typeof__(selftest_run) __real_selftest_run, __wrap_selftest_run;

/* Tests may skip the self-test, which is the same at each start and outlasts most of them. */
int __wrap_selftest_run(const struct backend_class *class, const struct backend_config *config,
                        bool quick, struct buf *table, struct error *error)
{
    return getenv("SIMT_SKIP_SELF_TEST") ? 0
                                         : __real_selftest_run(class, config, quick, table, error);
}
