/* The shipped kernels, for the emulator. */
#include "kernels/cuda/sample.cu" // NOLINT(bugprone-suspicious-include)
