/* The shipped kernels, for the harness. */
#include "kernels/cuda/sample.cu" // NOLINT(bugprone-suspicious-include)
