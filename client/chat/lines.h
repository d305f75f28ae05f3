/* Reads the user's entries: with the editor on a terminal, and otherwise from lines of stdin. */
#pragma once

#include "client/chat/editor.h"
#include "client/common/text_stream.h"

struct lines {
    struct editor *editor; /* NULL if `stream` is used instead */
    struct text_stream stream;
};

/* Returns an exit status. */
int lines_open(const struct cli *cli, struct lines *out);
void lines_close(struct lines *lines);

/*
 * Reads one entry, or returns false at end of file. A trailing backslash continues a line. Lines
 * between two """ lines form one entry, which is `quoted` and so never a command.
 */
bool lines_read(struct lines *lines, struct buf *entry, bool *quoted);
