/* Makes usable quantised weights out of random bytes, for the self-test and for tests. */
#pragma once

#include "kernels/ir/tensor.h"

/* Sets the scale and any min of a block, so that its values are centred, and about `radius` wide.
 */
void random_block_scale(enum format format, uint8_t *block, float radius);

/* A tensor of such blocks, or of floats. In nvfp4 it has a factor. */
struct tensor random_block_tensor(const void *data, enum format format, int n_rows, int n_columns);
