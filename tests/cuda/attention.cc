/* The shipped kernels, for the emulator. */
#include "kernels/cuda/attention.cu" // NOLINT(bugprone-suspicious-include)
