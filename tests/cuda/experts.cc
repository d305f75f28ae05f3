/* The shipped kernels, for the emulator. */
#include "kernels/cuda/experts.cu" // NOLINT(bugprone-suspicious-include)
