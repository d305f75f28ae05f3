/* The shipped kernels, for the emulator. */
#include "kernels/cuda/matmul.cu" // NOLINT(bugprone-suspicious-include)
