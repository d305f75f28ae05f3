/*
 * A Jinja interpreter, configured as transformers configures Jinja for chat templates.
 *
 *   source -> lexer -> parser (statement.c, expression.c) -> ast -> exec.c, eval.c -> str
 *
 * A parsed template is immutable, so any number of threads may render it at once.
 */
#pragma once

#include "libkv/jinja/value.h"

enum { TEMPLATE_SOURCE_MAX = 1 << 20 };

struct template;

/* Copies what it needs from `source`. A syntax error's message starts with the line number. */
int template_parse(const char *source, size_t size, struct template **out, struct error *error);
void template_free(struct template *template);
DEFINE_CLEANUP(struct template *, template_free)

/* Whether the template reads the variable `name` before assigning it. Call inside vm_run. */
bool template_takes(struct vm *vm, const struct template *template, const char *name);

/* Renders with the variables in `inputs`. Call inside vm_run. The result lasts until vm_free. */
struct str *template_render(struct vm *vm, const struct template *template,
                            const struct dict *inputs);
