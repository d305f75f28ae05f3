#include "kernels/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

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

int module_load_cuda(const struct backend_class **out, struct error *error)
{
    CLEANUP(freep) char *path = find_module();
    if (!path)
        return error_set(
            error, ENOTSUP,
            "this build has no CUDA back end, which needs CUDA 12 or 13 at configure time");
    if (!dlopen("libcuda.so.1", RTLD_LAZY))
        return error_set(error, ENODEV, BACKEND_NO_DRIVER);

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
