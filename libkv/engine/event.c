#include "libkv/engine/event.h"

#include "common/base/alloc.h"

struct engine_event *engine_event_add(struct list *events, enum event_kind kind, uint64_t id)
{
    struct engine_event *event = xcalloc(1, sizeof *event);
    event->kind = kind;
    event->id = id;
    list_insert_before(events, &event->link);
    return event;
}

void engine_event_add_failure(struct list *events, enum event_kind kind, uint64_t id, int result,
                              const struct error *error)
{
    struct engine_event *event = engine_event_add(events, kind, id);
    event->failure.result = result;
    event->failure.message = xstrdup(error->message);
}

void engine_event_free(struct engine_event *event)
{
    switch (event->kind) {
    case EVENT_QUEUED:
    case EVENT_PROGRESS:
    case EVENT_CLOSED:
        break;
    case EVENT_OUTPUT:
        reply_text_free(&event->output.text);
        break;
    case EVENT_DONE:
        keys_free(&event->done.keys);
        free(event->done.explanation);
        break;
    case EVENT_ANSWER:
        buf_free(&event->answer.record);
        break;
    case EVENT_FAILED:
    case EVENT_BROKEN:
        free(event->failure.message);
        break;
    }
    free(event);
}
