/* The shipped kernels, for the harness. */
#include "kernels/cuda/rows.cu" // NOLINT(bugprone-suspicious-include)
