/*
 * `session_import`: a new session from `data` frames, which bring its messages, then any KV pages,
 * and then `last`. Frames are queued, and handled one at a time. A page is accepted only if its key
 * is one that this daemon computes from the messages. An import that does not finish erases the
 * pages that it has written.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/net/convert.h"
#include "daemon/request/charge.h"
#include "daemon/sessions/session_events.h"
#include "daemon/sessions/session_model.h"
#include "libkv/cache/record.h"
#include "libkv/session/holds.h"

/* With more than BACKLOG_BYTES queued, the connection is not read. */
enum { BACKLOG_BYTES = 8 << 20, TRANSCRIPT_BYTES_MAX = 512 << 20 };

static const struct param keys[] = {
    {"session", PARAM_NAME, .one_of = true}, MODEL_KEY, {"created_ms", PARAM_INTEGER(0, 1e15)},
    {"used_ms", PARAM_INTEGER(0, 1e15)},     {0},
};

static int param_binary(const struct param *param, const msgpack_object *value, struct error *error)
{
    return param_require(param, value->type == MSGPACK_OBJECT_BIN, error, "binary data");
}

static const struct param data_keys[] = {
    {"messages", PARAM_ARRAY, .one_of = true},
    {"generated", PARAM_ARRAY, .is_read_in_place = true},
    {"page", PARAM_CUSTOM(param_binary), .one_of = true},
    {"last", PARAM_TRUE, .one_of = true},
    {0},
};

struct data_frame {
    struct list link;
    struct input_frame input;
};

struct import {
    struct session_op op;
    struct list backlog; /* of struct data_frame */
    size_t backlog_bytes;
    bool is_idle;               /* The session is open, and the import waits for a frame. */
    struct data_frame *current; /* the frame that is being handled */
    struct params params;       /* of `current` */

    bool has_pages;
    char *missing_model;              /* the model that the request named, if it is not here */
    struct keys expected, local_keys; /* of the session's pages; see session_page_keys */
    size_t n_public;                  /* leading pages that are published, so need no writing */
    size_t page_index;                /* of the current page, in `expected` */
    struct keys offered, accepted;    /* The engine saves an offered page at once. */
    size_t n_refused, n_published;
};

static request_step take_frame;

static void data_frame_free(struct request *request, struct data_frame *frame)
{
    if (!frame)
        return;
    request->tenant->held_bytes -= input_frame_memory(&frame->input);
    input_frame_free(&frame->input);
    free(frame);
}

/* The token ids of the replies among one frame's messages. */
struct replies {
    struct generated *items;
    struct checksum_text *tokenizers;
    size_t n;
};

static void replies_free(struct replies *replies)
{
    for (size_t i = 0; i < replies->n; i++)
        tokens_free(&replies->items[i].ids);
    free(replies->items);
    free(replies->tokenizers);
}

static int read_generated(const msgpack_object *value, struct replies *replies, struct error *error)
{
    const msgpack_object *tokenizer = frame_get(value, "tokenizer"), *ids = frame_get(value, "ids");
    struct checksum_text *fingerprint = &replies->tokenizers[replies->n];
    struct generated *out = &replies->items[replies->n++];
    if (value->type == MSGPACK_OBJECT_NIL)
        return 0;
    if (!tokenizer || tokenizer->type != MSGPACK_OBJECT_STR ||
        tokenizer->via.str.size >= sizeof fingerprint->text || !ids || !value_is_token_ids(ids) ||
        ids->via.array.size > CONTEXT_MAX)
        return error_set(error, EINVAL,
                         "each of generated must be null, or have a tokenizer's fingerprint and an "
                         "array of ids");
    out->tokenizer =
        strncat(fingerprint->text, tokenizer->via.str.ptr ?: "", tokenizer->via.str.size);
    value_to_tokens(ids, &out->ids);
    return 0;
}

static int read_messages(struct import *import, struct error *error)
{
    struct transcript *transcript = &import->op.transcript;
    const msgpack_object *generated = params_get(&import->params, "generated");
    size_t first = transcript->n_messages;
    size_t n = params_get(&import->params, "messages")->via.array.size;
    if (generated && generated->via.array.size != n)
        return error_set(error, EINVAL, "generated has %u entries, for %zu messages",
                         generated->via.array.size, n);

    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int r = convert_to_json(params_get(&import->params, "messages"), &json, &(int){0}, error);
    if (r < 0 || n == 0)
        return r;
    CLEANUP(replies_free)
    struct replies replies = {xcalloc(n, sizeof *replies.items),
                              xcalloc(n, sizeof *replies.tokenizers), 0};
    for (size_t i = 0; generated && i < n; i++)
        if ((r = read_generated(&generated->via.array.ptr[i], &replies, error)) < 0)
            return r;
    CLEANUP(messages_free) struct messages messages = {0};
    if ((r = messages_parse(json, &messages, error)) >= 0)
        r = transcript_extend(transcript, &messages, replies.items, error);
    return r < 0 && first > 0 ? error_wrap(error, r, "after the first %zu", first) : r;
}

static int add_messages(struct request *request, struct error *error)
{
    struct import *import = request->state;
    const struct transcript *transcript = &import->op.transcript;
    if (import->has_pages)
        return error_set(error, EINVAL, "all messages must come before the first page");
    size_t tree_bytes = params_tree_bytes(&import->params);
    int r = request_charge(request, tree_bytes, error);
    if (r < 0)
        return r;
    r = read_messages(import, error);
    request_refund(request, tree_bytes);
    request->prep->text_size = transcript->n_bytes;
    if (r >= 0 && transcript->n_bytes > TRANSCRIPT_BYTES_MAX)
        return error_set(error, E2BIG, "the messages are over the limit of %d bytes",
                         TRANSCRIPT_BYTES_MAX);
    return r;
}

static int expect_pages(struct request *request, struct error *error)
{
    if (session_prepare_prefix(request, error) < 0)
        request_warn(request, "no pages are imported: %s", error->message);
    return 0;
}

/* Sets `page_index`. The search resumes at the last hit, so pages in order take one probe. */
static bool find_expected(struct import *import, const struct page_key *key)
{
    for (size_t i = 0; i < import->expected.n; i++)
        if (key_equal(&import->expected.items[import->page_index =
                                                  (import->page_index + 1) % import->expected.n],
                      key))
            return import->accepted.n < import->expected.n;
    return false;
}

static void count_page(struct request *request)
{
    struct import *import = request->state;
    if (request->answer.count)
        keys_add(&import->accepted, &import->local_keys.items[import->page_index]);
    else
        import->n_refused++;
    take_frame(request);
}

static int find_unstored_pages(struct request *request, struct error *error)
{
    struct import *import = request->state;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    store_find_orphans(store, &import->offered, &import->op.orphans.keys);
    store_end(store, error);
    return 0;
}

static void erase_pages(struct request *request)
{
    struct session_op *op = request->state;
    orphans_erase(request, &op->orphans, 0, request_end_rolled_back);
}

static void roll_back(struct request *request)
{
    ((struct import *)request->state)->is_idle = false;
    request_run(request, WORKER_STORE, find_unstored_pages, erase_pages);
}

/* Sends the current page to the engine, which ends the step. Returns false, without ending it, for
 * a page that is refused here or is already published. */
static bool offer_page(struct request *request)
{
    struct import *import = request->state;
    if (!request->served) {
        import->n_refused++;
        return false;
    }
    msgpack_object_bin page = params_get(&import->params, "page")->via.bin;
    struct cache_command command = {.kind = CACHE_COMMAND_WRITE, .owner = import->op.session.id};
    if (page.size == sizeof(struct record) + request->served->runner->info.page_bytes)
        memcpy(&command.alias, page.ptr + offsetof(struct record, key), sizeof command.alias);
    bool is_expected = find_expected(import, &command.alias);
    if (!is_expected || import->page_index < import->n_public) {
        ++*(is_expected ? &import->n_published : &import->n_refused);
        return false;
    }
    command.key = import->local_keys.items[import->page_index];
    buf_add(&command.record, page.ptr, page.size);
    keys_add(&import->offered, &command.key);
    request->rollback = roll_back;
    request_send_cache_command(request, command, count_page);
    return true;
}

static void offer_first_page(struct request *request)
{
    struct import *import = request->state;
    import->n_public = session_page_keys(request, &import->local_keys, &import->expected);
    if (!offer_page(request))
        take_frame(request);
}

static void refuse_pages(struct request *request)
{
    request_warn(request, "no pages are imported: %s", request->work.error.message);
    offer_page(request);
    take_frame(request);
}

/* The default model may be the missing one under another name. The pages' keys will tell. */
static void try_default_model(struct request *request)
{
    ((struct import *)request->state)->missing_model = request->prep->model_name;
    request->prep->model_name = xstrdup(models_default_name(request->daemon->models));
    request->prep->on_missing_model = refuse_pages;
    request_find_model(request);
}

static int store_import(struct request *request, struct error *error)
{
    struct import *import = request->state;
    struct session *session = &import->op.session;
    struct store *store = request->tenant->store;
    const char *named = import->missing_model ?: request->prep->model_name;
    if (import->accepted.n + import->n_published > 0) {
        session_adopt_model(request);
        session->n_tokens = (int)request->prep->prompt.tokens.n;
    } else if (named) {
        session->model = xstrdup(named);
    }
    store_begin(store, true);
    session_op_check_quota(request, import->op.transcript.n_bytes);
    store_save(store, session, &import->op.transcript);
    store_hold(store, session->id, &import->accepted, NULL);
    if (params_has(&request->params, "created_ms") || params_has(&request->params, "used_ms"))
        store_backdate(store, session,
                       (int64_t)params_integer(&request->params, "created_ms", session->created_ms),
                       (int64_t)params_integer(&request->params, "used_ms", session->used_ms));
    return store_end(store, error);
}

static void answer(struct request *request)
{
    const struct import *import = request->state;
    struct writer done;
    session_begin_answer(request, &done);
    writer_unsigned(&done, "pages", import->accepted.n + import->n_published);
    writer_unsigned(&done, "pages_refused", import->n_refused);
    request_answer(request, &done);
}

static void hold_pages(struct request *request)
{
    const struct import *import = request->state;
    request->rollback = NULL;
    request_send_cache_command(
        request, (struct cache_command){CACHE_COMMAND_HOLD, .keys = keys_copy(&import->accepted)},
        answer);
}

/* Returns true if handling the current frame ended the step. */
static bool handle_frame(struct request *request)
{
    struct import *import = request->state;
    struct error error;
    int r = params_read(&import->current->input.frame.root, "data", data_keys, NULL,
                        &import->params, &error);
    if (r < 0) {
        request_fail(request, r, error.message);
    } else if (params_has(&import->params, "messages")) {
        request_run(request, WORKER_LONG_TEXT, add_messages, take_frame);
    } else if (params_has(&import->params, "last")) {
        request->committed = true;
        request_run(request, WORKER_STORE, store_import, hold_pages);
    } else if (!import->has_pages) {
        import->has_pages = true;
        request->prep->on_missing_model =
            request->prep->model_name ? try_default_model : refuse_pages;
        session_find_model(request);
    } else {
        return offer_page(request);
    }
    return true;
}

static void take_frame(struct request *request)
{
    struct import *import = request->state;
    do {
        params_free(&import->params);
        data_frame_free(request, import->current);
        import->current = list_first(&import->backlog, struct data_frame, link);
        if ((import->is_idle = !import->current))
            return;
        list_remove(&import->current->link);
        import->backlog_bytes -= input_frame_memory(&import->current->input);
        request_hold_input(request, import->backlog_bytes > BACKLOG_BYTES);
    } while (!handle_frame(request));
}

static void receive(struct request *request, struct input_frame input)
{
    struct import *import = request->state;
    struct data_frame *frame = xmalloc(sizeof *frame);
    *frame = (struct data_frame){.input = input};
    list_insert_before(&import->backlog, &frame->link);
    import->backlog_bytes += input_frame_memory(&input);
    request->tenant->held_bytes += input_frame_memory(&input);
    struct error error;
    if (tenant_check_bytes(request->tenant, 0, &error) < 0) {
        request_abort(request, -EBUSY, error.message);
    } else if (import->is_idle) {
        take_frame(request);
    } else if (import->backlog_bytes > BACKLOG_BYTES && !import->op.lock.is_granted) {
        /* Pausing input could deadlock: the lock's holder may be waiting for this connection. */
        request_fail(request, -EBUSY, "another request is using a session of that name");
    } else {
        request_hold_input(request, import->backlog_bytes > BACKLOG_BYTES);
    }
}

static void start(struct request *request)
{
    list_init(&((struct import *)request->state)->backlog);
    session_op_open(request, SESSION_CREATE, take_frame);
}

static void destroy(struct request *request)
{
    struct import *import = request->state;
    session_op_destroy(request);
    params_free(&import->params);
    data_frame_free(request, import->current);
    list_for_each (struct data_frame, frame, &import->backlog, link)
        data_frame_free(request, frame);
    keys_free(&import->expected);
    keys_free(&import->local_keys);
    keys_free(&import->accepted);
    keys_free(&import->offered);
    free(import->missing_model);
}

const struct operation session_import_op = {
    .name = "session_import",
    .keys = keys,
    .state_size = sizeof(struct import),
    .destroy = destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = expect_pages,
    .proceed = offer_first_page,
    .send_cancelled = request_send_finish,
    .receive = receive,
};
