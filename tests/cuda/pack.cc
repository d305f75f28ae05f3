/* The shipped kernels, for the harness. */
#include "kernels/cuda/pack.cu" // NOLINT(bugprone-suspicious-include)
