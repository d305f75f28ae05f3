#include "client/chat/lines.h"

#include <string.h>

#define QUOTES "\"\"\""

int lines_open(const struct cli *cli, struct lines *out)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return text_stream_open(cli, "-", &out->stream);
    out->editor = editor_new();
    return out->editor ? 0 : output_fail(EXIT_FAILURE, "cannot set up the terminal");
}

void lines_close(struct lines *lines)
{
    editor_free(lines->editor);
    text_stream_close(&lines->stream);
}

static enum editor_result read_line(struct lines *lines, bool is_first, struct buf *line)
{
    buf_truncate(line, 0);
    if (lines->editor)
        return editor_read(lines->editor, is_first ? "> " : ". ", line);
    return text_stream_line(&lines->stream, line) ? EDITOR_LINE : EDITOR_END;
}

bool lines_read(struct lines *lines, struct buf *entry, bool *quoted)
{
    CLEANUP(buf_free) struct buf line = {0};
    enum editor_result result;
    size_t n_lines = 0;
    *quoted = false;
    buf_truncate(entry, 0);
    while ((result = read_line(lines, !n_lines && !*quoted, &line)) == EDITOR_LINE) {
        if (strcmp(buf_string(&line), QUOTES) == 0 && (*quoted || !n_lines)) {
            if (*quoted)
                break;
            *quoted = true;
            continue;
        }
        bool goes_on = !*quoted && line.size && line.data[line.size - 1] == '\\';
        buf_add_string(entry, n_lines++ ? "\n" : "");
        buf_add(entry, line.data, line.size - goes_on);
        if (!goes_on && !*quoted)
            break;
    }

    /* An unfinished entry is dropped on a terminal. At the end of a file it is kept. */
    if (result != EDITOR_LINE && lines->editor)
        buf_truncate(entry, 0);
    if (lines->editor && entry->size)
        editor_add_history(lines->editor, entry->data);
    return !lines->stream.status && (result != EDITOR_END || entry->size);
}
