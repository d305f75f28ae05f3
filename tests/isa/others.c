/* Empty tables for the instruction sets that are not under test, to save compiling their loops. */
#include "kernels/cpu/loops.h"

const struct loops loops_portable = {.isa = "portable"}, loops_avx2 = {.isa = "avx2"};
