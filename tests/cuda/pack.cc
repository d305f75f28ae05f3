/* The shipped kernels, for the emulator. */
#include "kernels/cuda/pack.cu" // NOLINT(bugprone-suspicious-include)
