/* The shipped kernels, for the emulator. */
#include "kernels/cuda/heads.cu" // NOLINT(bugprone-suspicious-include)
