/*
 * Line editing with libedit, which draws on stderr. A line may contain newlines that were pasted,
 * or typed with Alt-Enter.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"

struct editor;

enum editor_result { EDITOR_LINE, EDITOR_INTERRUPT, EDITOR_END };

/* Only one editor may exist at a time. NULL if the terminal cannot be set up. */
struct editor *editor_new(void);
void editor_free(struct editor *editor);

/* Reads a line, and appends it to `out` without its final newline. */
enum editor_result editor_read(struct editor *editor, const char *prompt, struct buf *out);

/* Adds to the history, which is only in memory. */
void editor_add_history(struct editor *editor, const char *text);
