/* Chooses a back end by name. Only "auto" falls back from CUDA to the CPU. */
#include "kernels/backend.h"

#include "kernels/module.h"

static int choose_cuda(const struct backend_config *config, const struct backend_class **out,
                       const char **isa, struct error *error)
{
    int r = module_load_cuda(out, error);
    return r < 0 ? r : (*out)->probe(config, isa, error);
}

int backend_choose(const char *name, const struct backend_config *config,
                   const struct backend_class **out, const char **isa, struct error *passed_over,
                   struct error *error)
{
    *passed_over = (struct error){0};
    if (strcmp(name, "cuda") == 0)
        return choose_cuda(config, out, isa, error);
    if (strcmp(name, "auto") == 0 && choose_cuda(config, out, isa, passed_over) >= 0)
        return 0;
    *out = strcmp(name, backend_ref.name) == 0 ? &backend_ref : &backend_cpu;
    return (*out)->probe(config, isa, error);
}

void backend_close(struct backend *backend)
{
    if (backend)
        backend->class->close(backend);
}
