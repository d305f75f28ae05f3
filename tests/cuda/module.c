/* In kvserved-simt, these take the place of the real module, the self-test and the host's size. */
#include "kernels/module.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/machine.h"
#include "libkv/selftest/selftest.h"
#include "tests/simt/simt.h"

int module_load_cuda(const struct backend_class **out, struct error *error)
{
    if (simt_get_settings().driver_version == 0)
        return error_set(error, ENOENT, MODULE_NO_DRIVER);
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

__typeof__(machine_memory) __real_machine_memory, __wrap_machine_memory;

/* Tests may make the host smaller than the card. */
uint64_t __wrap_machine_memory(void)
{
    const char *bytes = getenv("SIMT_HOST_BYTES");
    return bytes ? strtoull(bytes, NULL, 10) : __real_machine_memory();
}
