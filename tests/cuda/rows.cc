/* The shipped kernels, for the emulator. */
#include "kernels/cuda/rows.cu" // NOLINT(bugprone-suspicious-include)
