#include "kernels/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

#ifndef BUILT_WITH_CUDA
#define BUILT_WITH_CUDA 0
#endif

/* Looks beside the executable first, so that a build folder or a moved prefix uses its own. */
static char *find_module(void)
{
    static const char *const places[] = {".", ".libs", ("../lib/" PACKAGE)};
    CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : PKGLIBDIR;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        CLEANUP(freep) char *path = xasprintf("%s/%s/cuda.so", folder, places[i]);
        if (file_exists(path))
            return TAKE(path);
    }
    return file_exists(PKGLIBDIR "/cuda.so") ? xstrdup(PKGLIBDIR "/cuda.so") : NULL;
}

/*
 * A driver is installed if its library or its device node exists. The kernel module is no sign,
 * since a container that was given no GPU can see that too.
 */
static int load_driver(struct error *error)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        return 0;
    const char *cause = dlerror() ?: "";
    if (strstr(cause, "libcuda.so.1: cannot open") && strstr(cause, strerror(ENOENT)) &&
        !file_exists("/dev/nvidiactl"))
        return error_set(error, ENOENT, MODULE_NO_DRIVER);
    return error_set(error, ENODEV, "the NVIDIA driver's library cannot be loaded (%s)", cause);
}

int module_load_cuda(const struct backend_class **out, struct error *error)
{
    CLEANUP(freep) char *path = find_module();
    if (!path && !BUILT_WITH_CUDA)
        return error_set(
            error, ENOENT,
            "this build has no CUDA back end, which needs CUDA 12 or 13 at configure time");
    int r = load_driver(error);
    if (r < 0)
        return r;
    if (!path)
        return error_set(error, ENODEV, PKGLIBDIR "/cuda.so is missing; install kvserved again");

    void *module = dlopen(path, RTLD_NOW);
    if (module && (*out = dlsym(module, "backend_cuda")))
        return 0;
    const char *cause = dlerror() ?: "";
    if (strstr(cause, "libcublas"))
        return error_set(error, ENODEV,
                         "cuBLAS is missing (%s); install it, or add its folder to LD_LIBRARY_PATH",
                         cause);
    return error_set(error, ENODEV, "cannot load the CUDA back end: %s", cause);
}
