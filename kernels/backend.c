#include "kernels/backend.h"

#include <errno.h>

int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, const char **why,
                   struct error *error)
{
    static const struct backend_class *const classes[] = {&backend_cpu, &backend_ref};

    *why = NULL;
    if (strcmp(name, "auto") == 0) {
        name = backend_cpu.name;
        *why = "this build has no CUDA back end";
    }
    for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
        if (strcmp(name, classes[i]->name) == 0) {
            *out = classes[i];
            return classes[i]->probe(config, isa, error);
        }
    }
    return error_set(error, ENOTSUP, "this build has no %s back end; use --backend cpu", name);
}

void backend_close(struct backend *backend)
{
    if (backend)
        backend->class->close(backend);
}
