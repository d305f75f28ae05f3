/* The shipped kernels, for the emulator. */
#include "kernels/cuda/gemv.cu" // NOLINT(bugprone-suspicious-include)
