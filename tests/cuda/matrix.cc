/* The shipped kernels, for the harness. */
#include "kernels/cuda/matrix.cu" // NOLINT(bugprone-suspicious-include)
