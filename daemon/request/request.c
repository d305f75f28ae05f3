#include "daemon/request/request.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "daemon/models/models.h"
#include "daemon/request/charge.h"
#include "daemon/request/table.h"
#include "libkv/session/store.h"

/* A request that has freed this much is worth a malloc_trim once the daemon is idle. */
enum { TRIM_BYTES = 4 << 20 };

struct attachment {
    struct list link;
    request_step *release;
    max_align_t bytes[];
};

void *request_attach(struct request *request, size_t size, request_step *release)
{
    struct attachment *attachment = xcalloc(1, sizeof *attachment + size);
    attachment->release = release;
    list_insert_before(request->attachments.next, &attachment->link);
    return attachment->bytes;
}

void request_drop_input(struct request *request)
{
    request->tenant->held_bytes -= input_frame_memory(&request->input);
    params_free(&request->params);
    input_frame_free(&request->input);
}

void request_hold_input(struct request *request, bool hold)
{
    if (!request->connection || request->holds_input == hold)
        return;
    request->holds_input = hold;
    connection_hold_input(request->connection, hold);
}

void request_warn(struct request *request, const char *format, ...)
{
    char line[2 * sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    struct error valid; /* error_format bounds the sentence and keeps it valid UTF-8. */
    error_format(&valid, "%s", line);
    if (!strstr(buf_string(&request->warning), valid.message))
        buf_printf(&request->warning, "%s%s", request->warning.size ? "; " : "", valid.message);
}

void request_begin(const struct request *request, struct writer *writer, const char *event)
{
    connection_begin(writer, request_recipient(request), event);
}

void request_send(const struct request *request, struct writer *writer)
{
    connection_send(request_recipient(request), writer);
}

void request_send_finish(struct request *request, enum finish finish)
{
    static const char *const names[] = {FINISH_NAMES};
    struct writer done;
    request_begin(request, &done, "done");
    writer_string(&done, "finish", names[finish]);
    request_send(request, &done);
}

/* Ending */

static void leave_connection(struct request *request)
{
    request_hold_input(request, false);
    list_remove(&request->link);
    request->connection = NULL;
    request->abandoned = true;
}

void request_end(struct request *request)
{
    struct requests *requests = request->daemon->requests;
    requests_remove(requests, request);
    leave_connection(request);
    if (request->op->destroy)
        request->op->destroy(request);
    /* Refund first: releasing an attachment may wake requests that need the tenant's memory. */
    request_drop_input(request);
    request_refund(request, request->charged_bytes);
    list_for_each (struct attachment, attachment, &request->attachments, link) {
        attachment->release(request);
        free(attachment);
    }
    models_put(request->daemon->models, request->served);
    bool was_large = request->freed_bytes >= TRIM_BYTES;
    buf_free(&request->answer.record);
    buf_free(&request->warning);
    free(request->deferred_end);
    free(request->state);
    free(request);
    requests_trim_heap(requests, was_large);
}

void request_end_all(struct daemon *daemon)
{
    list_for_each (struct request, request, requests_list(daemon->requests), in_all)
        request_end(request);
}

void request_answer(struct request *request, struct writer *done)
{
    if (request->warning.size)
        writer_string(done, "warning", request->warning.data);
    request_send(request, done);
    request_end(request);
}

void request_answer_empty(struct request *request)
{
    struct writer done;
    request_begin(request, &done, "done");
    request_answer(request, &done);
}

/* Returns false if the request has nothing to roll back, and so can end now. Otherwise the rollback
 * starts, at once or when the work in progress returns. The first cause decides the final event. */
static bool defer_end(struct request *request, int result, const char *message, enum finish finish)
{
    if (!request->rollback || request->daemon->stopping)
        return false;
    if (!request->deferred_end) {
        request->deferred_end = xmalloc(sizeof *request->deferred_end);
        *request->deferred_end = (struct deferred_end){.result = result, .finish = finish};
        error_format(&request->deferred_end->error, "%s", message);
    }
    request->committed = true;
    if (request->phase != REQUEST_WORKING)
        TAKE(request->rollback)(request);
    return true;
}

void request_end_rolled_back(struct request *request)
{
    const struct deferred_end *end = request->deferred_end;
    if (end->result < 0)
        connection_send_error(request_recipient(request), end->result, end->error.message);
    else
        request->op->send_cancelled(request, end->finish);
    request_end(request);
}

void request_fail(struct request *request, int result, const char *message)
{
    request->phase = REQUEST_WAITING;
    if (defer_end(request, result, message, FINISH_CANCELLED))
        return;
    if (request->is_internal && !request->abandoned && request->op->log_failure)
        request->op->log_failure(request, message);
    connection_send_error(request_recipient(request), result, message);
    request_end(request);
}

/* Steps */

static bool is_wanted(const struct request *request)
{
    return !request->abandoned || request->committed;
}

void request_resume(struct request *request)
{
    request->phase = REQUEST_WAITING;
    if (!is_wanted(request) || request->daemon->stopping)
        request_end(request);
    else if (request->deferred_end && request->rollback)
        TAKE(request->rollback)(request);
    else if (request->work.result < 0)
        request_fail(request, request->work.result, request->work.error.message);
    else
        request->next(request);
}

static struct request *request_of(struct task *task)
{
    return CONTAINER_OF(task, struct request, work.task);
}

static void run_work(struct task *task)
{
    struct request *request = request_of(task);
    if (is_wanted(request))
        request->work.result = request->work.run(request, &request->work.error);
    /* A freed JSON tree is many small blocks, which stay in this thread's arena until a trim. */
    if (request->freed_bytes >= 8 * (size_t)TRIM_BYTES) {
        request->freed_bytes = TRIM_BYTES;
        malloc_trim(0);
    }
}

static void finish_work(struct task *task)
{
    request_resume(request_of(task));
}

static void run_store_work(struct task *task)
{
    struct tenant *tenant = request_of(task)->tenant;
    run_work(task);
    if (store_was_replaced(tenant->store))
        tenant->store_was_replaced = true;
}

void request_post_cache_command(const struct request *request, struct cache_command command)
{
    command.account = &request->tenant->account;
    if (request->daemon->stopping)
        keys_free(&command.keys);
    else
        engine_send_cache_command(request->daemon->engine, &command);
}

/* If the store was replaced, say from a backup, some KV pages may now belong to no session. */
static void finish_store_work(struct task *task)
{
    const struct request *request = request_of(task);
    if (atomic_exchange(&request->tenant->store_was_replaced, false))
        request_post_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_RECHECK});
    finish_work(task);
}

void request_run(struct request *request, enum worker_id worker, request_work *work,
                 request_step *next)
{
    if (request->daemon->stopping) {
        request_end(request);
        return;
    }
    request->phase = REQUEST_WORKING;
    request->work.run = work;
    request->next = next;
    struct task *task = &request->work.task;
    if (worker == WORKER_STORE) {
        *task = (struct task){.run = run_store_work, .finish = finish_store_work};
        store_workers_add(request->daemon->store_workers, &request->tenant->store_queue, task);
    } else {
        *task = (struct task){.owner = request->tenant, .run = run_work, .finish = finish_work};
        worker_add(request->daemon->workers[worker], task);
    }
}

void request_send_cache_command(struct request *request, struct cache_command command,
                                request_step *next)
{
    command.id = request->serial;
    command.account = &request->tenant->account;
    command.runner = request->served ? request->served->runner : NULL;
    request->phase = REQUEST_WORKING;
    request->next = next;
    engine_send_cache_command(request->daemon->engine, &command);
}

/* Interruptions */

static void cancel_job(struct request *request, enum finish finish)
{
    if (!request->cancel_sent)
        engine_cancel(request->daemon->engine, request->serial, finish);
    request->cancel_sent = true;
}

void request_abandon(struct request *request)
{
    if (request->phase == REQUEST_RUNNING)
        cancel_job(request, FINISH_CANCELLED);
    bool is_on_loop = request->phase != REQUEST_WORKING && request->phase != REQUEST_RUNNING;
    leave_connection(request);
    if ((request->committed || !defer_end(request, 0, "", FINISH_CANCELLED)) && is_on_loop)
        request_end(request);
}

void request_abort(struct request *request, int result, const char *message)
{
    if (!request->committed && !defer_end(request, result, message, FINISH_CANCELLED)) {
        connection_send_error(request_recipient(request), result, message);
        request_abandon(request);
    }
}

void request_cancel(struct request *request, enum finish finish)
{
    if (request->phase == REQUEST_RUNNING) {
        cancel_job(request, finish);
    } else if (request->op->send_cancelled && !request->committed &&
               !defer_end(request, 0, "", finish)) {
        request->op->send_cancelled(request, finish);
        request_abandon(request);
    }
}
