/* Hashes of a model's contents, which are the same in any folder and on any machine. */
#pragma once

#include "common/base/checksum.h"
#include "kernels/ir/program.h"
#include "libkv/tokenizer/tokenizer.h"

/* Hashes the bytes that each token id decodes to. */
struct checksum fingerprint_tokenizer(const struct tokenizer *tokenizer);

/*
 * Hashes the operations and every weight. The weights' hash is cached in the file `memo`, unless
 * that is NULL, so the file's name must change whenever the weights may have changed.
 */
struct checksum fingerprint_program(const struct program *program, const char *memo);
