/* Python's % and str.format(). Bytes from the pattern and the arguments keep their origins. */
#pragma once

#include "libkv/jinja/builtin.h"

/* pattern % arguments */
struct value format_percent(struct vm *vm, struct value pattern, struct value arguments);

/* pattern.format(args) */
struct value format_braces(struct vm *vm, struct value pattern, const struct args *args);
