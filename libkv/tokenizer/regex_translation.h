/* Regular expressions in Oniguruma's syntax, which tokenizer.json uses, rewritten for PCRE2. */
#pragma once

#include "common/base/buf.h"
#include "common/base/error.h"

/*
 * Appends the PCRE2 equivalent of `source`, to be compiled with UTF, UCP and MULTILINE. Refuses
 * syntax on which the two engines could find different matches.
 */
int regex_translate(const char *source, size_t size, struct buf *out, struct error *error);
