/*
 * A Jinja interpreter, set up as transformers sets it up for chat templates.
 *
 *   source -> lexer -> statement, expression -> ast -> exec, eval -> str
 *
 * A parsed template never changes, so any number of threads may render it at once.
 */
#pragma once

#include "libkv/jinja/value.h"

enum { TEMPLATE_SOURCE_MAX = 1 << 20 };

struct template;

/* Errors start with the line. The source is not borrowed. */
int template_parse(const char *source, size_t size, struct template **out, struct error *error);
void template_free(struct template *template);
DEFINE_CLEANUP(struct template *, template_free)

/* Whether the template expects the variable from outside: it reads it before it assigns it. */
bool template_takes(struct vm *vm, const struct template *template, const char *name);

/* Like template_takes, this runs inside vm_run. */
struct str *template_render(struct vm *vm, const struct template *template,
                            const struct dict *inputs);
