/*
 * Lets a test run a model with sliding windows as if it had none, with one block table for each
 * sequence. An adapter makes each cache group's table from that one, as the scheduler would have
 * it: where a window has passed a page, the entry is -1, or is a page full of NaNs.
 */
#pragma once

#include "kernels/backend.h"

/* As class->open(). If the program has a window, the result can only run steps, and be closed. */
int one_table_open(const struct backend_class *class, const struct program *program,
                   const struct backend_config *config, struct backend **out, struct error *error);
