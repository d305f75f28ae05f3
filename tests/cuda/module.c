/* In kvserved-simt, this takes the place of the code that loads the real module. */
#include "kernels/module.h"

int module_load_cuda(const struct backend_class **out, struct error *error)
{
    *out = &backend_cuda;
    return 0;
}
