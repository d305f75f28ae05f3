/* The names of the loops that are not under test, which saves compiling them. */
#include "kernels/cpu/loops.h"

const struct loops loops_portable = {.isa = "portable"}, loops_avx2 = {.isa = "avx2"};
