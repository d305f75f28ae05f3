/* The shipped kernels, for the emulator. */
#include "kernels/cuda/delta.cu" // NOLINT(bugprone-suspicious-include)
