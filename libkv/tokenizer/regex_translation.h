/* Regular expressions in Oniguruma's syntax, which tokenizer.json uses, rewritten for PCRE2. */
#pragma once

#include "common/base/buf.h"
#include "common/base/error.h"

/* Appends a pattern for the options UTF, UCP and MULTILINE. Refuses what might match otherwise. */
int regex_translate(const char *source, size_t size, struct buf *out, struct error *error);
