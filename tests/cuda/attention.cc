/* The shipped kernels, for the harness. */
#include "kernels/cuda/attention.cu" // NOLINT(bugprone-suspicious-include)
