/* What a model is, by its contents: the same in any folder or machine, and never for another. */
#pragma once

#include "common/base/checksum.h"
#include "kernels/ir/program.h"
#include "libkv/tokenizer/tokenizer.h"

/* Of what each id means. */
struct checksum fingerprint_tokenizer(const struct tokenizer *tokenizer);

/*
 * This reads every weight, unless the file `memo` remembers them from an earlier call. Its name
 * must therefore change whenever they may have. It may be NULL.
 */
struct checksum fingerprint_program(const struct program *program, const char *memo);
