/* The shipped kernels, for the emulator. */
#include "kernels/cuda/conv.cu" // NOLINT(bugprone-suspicious-include)
