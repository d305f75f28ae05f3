/*
 * Chooses a back end by name. A driver that fails is an error even for "auto", because a daemon
 * that moved to the CPU would be many times slower, with only a line in its log to say why.
 */
#include "kernels/backend.h"

#include <errno.h>

#include "kernels/module.h"

int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, struct error *passed_over,
                   struct error *error)
{
    *passed_over = (struct error){0};
    bool is_auto = strcmp(name, "auto") == 0;
    if (is_auto || strcmp(name, "cuda") == 0) {
        int r = module_load_cuda(out, error);
        if (r >= 0 && (*out)->probe(config, isa, error) >= 0)
            return 0;
        if (!is_auto || r != -ENOENT)
            return -ENODEV;
        *passed_over = *error;
    }
    *out = strcmp(name, backend_ref.name) == 0 ? &backend_ref : &backend_cpu;
    return (*out)->probe(config, isa, error);
}

void backend_close(struct backend *backend)
{
    if (backend)
        backend->class->close(backend);
}
