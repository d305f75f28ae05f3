/* The shipped kernels, for the emulator. */
#include "kernels/cuda/matrix.cu" // NOLINT(bugprone-suspicious-include)
