#include "client/kvctl/map/line.h"

#include "common/base/alloc.h"

struct line *line_new(int64_t number)
{
    struct line *line = xcalloc(1, sizeof *line);
    list_init(&line->link);
    list_init(&line->queue_link);
    line->number = number;
    return line;
}

void line_free(struct line *line)
{
    if (!line)
        return;
    buf_free(&line->text);
    json_object_put(line->messages);
    json_object_put(line->keys);
    json_object_put(line->record_id);
    kvc_event_free(line->done);
    free(line->code);
    free(line->failure);
    free(line);
}

void line_fail(struct line *line, const char *code, const char *message)
{
    line->is_finished = true;
    line->code = xstrdup(code);
    line->failure = xstrdup(message);
}
