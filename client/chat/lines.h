/* What the user says next: from the editor on a terminal, and otherwise from the lines of stdin. */
#pragma once

#include "client/chat/editor.h"
#include "client/common/text_stream.h"

struct lines {
    struct editor *editor; /* or else */
    struct text_stream stream;
};

/* Returns an exit status. */
int lines_open(const struct cli *cli, struct lines *out);
void lines_close(struct lines *lines);

/*
 * Reads one entry, or gives false at the end. A line that ends with a backslash goes on in the
 * next, and lines between two of """ are one entry, which is `quoted`: it is never a command.
 */
bool lines_read(struct lines *lines, struct buf *entry, bool *quoted);
