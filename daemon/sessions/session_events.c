#include "daemon/sessions/session_events.h"

#include "daemon/net/convert.h"
#include "daemon/request/backpressure.h"

enum { BYTES_PER_EVENT = 256 << 10 };

void session_write_summary(struct writer *writer, const struct session *session)
{
    writer_string(writer, "name", session->name);
    if (session->model)
        convert_path(writer, "model", session->model);
    else
        writer_null(writer, "model");
    writer_int(writer, "turns", session->n_turns);
    writer_int(writer, "n_messages", session->n_messages);
    writer_int(writer, "tokens", session->n_tokens);
    writer_bool(writer, "pinned", session->pinned);
    writer_int(writer, "created_ms", session->created_ms);
    writer_int(writer, "used_ms", session->used_ms);
}

void session_begin_answer(struct request *request, struct writer *done)
{
    request_begin(request, done, "done");
    session_write_summary(done, &((struct session_op *)request->state)->session);
}

void session_answer(struct request *request)
{
    struct writer done;
    session_begin_answer(request, &done);
    request_answer(request, &done);
}

static void write_generated(struct writer *writer, struct generated generated)
{
    if (generated.ids.n == 0) {
        writer_null(writer, NULL);
        return;
    }
    writer_open_map(writer, NULL);
    writer_string(writer, "tokenizer", generated.tokenizer);
    writer_ints(writer, "ids", generated.ids.ids, generated.ids.n);
    writer_close(writer);
}

static int write_event(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    const struct transcript *transcript = &op->transcript;
    struct writer *writer = &op->sending.event;
    size_t first = op->sending.n_sent, end = first, n_ids = 0;
    writer_open_array(writer, "messages");
    for (; end < transcript->n_messages && writer->bytes.size + n_ids < BYTES_PER_EVENT; end++) {
        CLEANUP(excerpt_free) struct excerpt excerpt = {0};
        int r = excerpt_add(&excerpt, transcript, end, error);
        if (r < 0)
            return r;
        convert_from_json(writer, NULL, excerpt.messages.items[0].json);
        n_ids += transcript_entry(transcript, end)->n_ids;
    }
    writer_close(writer);
    if (op->sending.with_ids) {
        writer_open_array(writer, "generated");
        for (size_t i = first; i < end; i++)
            write_generated(writer, transcript_generated(transcript, i));
        writer_close(writer);
    }
    op->sending.n_sent = end;
    return 0;
}

static request_step start_event;

static void send_event(struct request *request)
{
    struct session_op *op = request->state;
    request_send(request, &op->sending.event);
    op->sending.event = (struct writer){0};
    request_drain(request, start_event);
}

static void start_event(struct request *request)
{
    struct session_op *op = request->state;
    if (op->sending.n_sent == op->transcript.n_messages) {
        op->sending.next(request);
        return;
    }
    request_begin(request, &op->sending.event, "data");
    request_run(request, WORKER_STORE, write_event, send_event);
}

void session_send_messages(struct request *request, bool with_ids, request_step *next)
{
    struct session_op *op = request->state;
    op->sending.with_ids = with_ids;
    op->sending.next = next;
    request_drain(request, start_event);
}
