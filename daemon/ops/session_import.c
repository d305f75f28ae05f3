/*
 * `session_import`, whose `data` frames are taken one at a time. A page is accepted only if its key
 * is one that this daemon works out for itself, from the messages.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "daemon/ops/classes.h"
#include "daemon/request/charge.h"
#include "daemon/sessions/session_op.h"
#include "libkv/cache/record.h"
#include "libkv/session/holds.h"

enum { BACKLOG_BYTES = 8 << 20, TRANSCRIPT_BYTES_MAX = 512 << 20 };

struct piece {
    struct list link;
    char *bytes;
    size_t size;
    struct frame frame;
};

struct import {
    struct visit visit;
    struct list backlog;
    size_t backlog_bytes;
    bool is_idle;
    struct piece *piece; /* in hand */
    struct params params;
    struct keys expected, own,
        accepted;    /* The second has this tenant's key for each of the first. */
    size_t n_public; /* leading pages that are everyone's, and so not to be written */
    size_t place;    /* of the page in hand */
    size_t n_refused, n_published;
    struct keys offered; /* to the engine, which saves them at once */
    bool has_pages;
    char *missing_model; /* the one that the request named, if it is not here */
};

static request_step take_piece;

static size_t memory_of(const struct piece *piece)
{
    return piece->size + piece->frame.n_values * sizeof(msgpack_object);
}

static void piece_free(struct request *request, struct piece *piece)
{
    if (!piece)
        return;
    request->tenant->held_bytes -= memory_of(piece);
    frame_free(&piece->frame);
    free(piece->bytes);
    free(piece);
}

/* The ids of one frame's messages. */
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
        tokenizer->via.str.size >= sizeof fingerprint->text || !ids || !params_are_ids(ids) ||
        ids->via.array.size > CONTEXT_MAX)
        return error_set(error, EINVAL,
                         "each of generated must be null, or have a tokenizer's fingerprint and an "
                         "array of ids");
    out->tokenizer =
        strncat(fingerprint->text, tokenizer->via.str.ptr ?: "", tokenizer->via.str.size);
    params_tokens(&(struct params){.values[PARAM_TOKENS] = ids}, &out->ids);
    return 0;
}

static int read_messages(struct import *import, struct error *error)
{
    struct transcript *transcript = &import->visit.transcript;
    const msgpack_object *generated = import->params.values[PARAM_GENERATED];
    size_t first = transcript->n_messages;
    size_t n = import->params.values[PARAM_MESSAGES]->via.array.size;
    if (generated && generated->via.array.size != n)
        return error_set(error, EINVAL, "generated has %u entries, for %zu messages",
                         generated->via.array.size, n);

    CLEANUP(json_object_putp) struct json_object *keys = NULL;
    int r = params_json(&import->params, PARAM_BIT(MESSAGES), &keys, error);
    if (r < 0 || n == 0)
        return r;
    CLEANUP(replies_free)
    struct replies replies = {xcalloc(n, sizeof *replies.items),
                              xcalloc(n, sizeof *replies.tokenizers), 0};
    for (size_t i = 0; generated && i < n; i++)
        if ((r = read_generated(&generated->via.array.ptr[i], &replies, error)) < 0)
            return r;
    CLEANUP(messages_free) struct messages messages = {0};
    if ((r = messages_parse(json_get(keys, "messages"), &messages, error)) >= 0)
        r = transcript_extend(transcript, &messages, replies.items, error);
    return r < 0 && first > 0 ? error_wrap(error, r, "after the first %zu", first) : r;
}

static int add_messages(struct request *request, struct error *error)
{
    struct import *import = request->own;
    const struct transcript *transcript = &import->visit.transcript;
    if (import->has_pages)
        return error_set(error, EINVAL, "all messages must come before the first page");
    size_t tree_bytes = request_tree_bytes(&import->params);
    int r = request_charge(request, tree_bytes, error);
    if (r < 0)
        return r;
    r = read_messages(import, error);
    request_refund(request, tree_bytes);
    request->text_size = transcript->n_bytes;
    if (r >= 0 && transcript->n_bytes > TRANSCRIPT_BYTES_MAX)
        return error_set(error, E2BIG, "the messages are over the limit of %d bytes",
                         TRANSCRIPT_BYTES_MAX);
    return r;
}

static int expect_pages(struct request *request, struct error *error)
{
    if (visit_prepare_prefix(request, error) < 0)
        request_warn(request, "no pages are imported: %s", error->message);
    return 0;
}

/* Looks first where it is if they come in order. */
static bool find_place(struct import *import, const struct page_key *key)
{
    for (size_t i = 0; i < import->expected.n; i++)
        if (key_equal(
                &import->expected.items[import->place = (import->place + 1) % import->expected.n],
                key))
            return import->accepted.n < import->expected.n;
    return false;
}

static void count_page(struct request *request)
{
    struct import *import = request->own;
    if (request->answer.count)
        keys_add(&import->accepted, &import->own.items[import->place]);
    else
        import->n_refused++;
    take_piece(request);
}

static int find_unstored_pages(struct request *request, struct error *error)
{
    struct import *import = request->own;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    store_find_orphans(store, &import->offered, &import->visit.orphans);
    store_end(store, error);
    return 0;
}

static void erase_pages(struct request *request)
{
    visit_erase(request, request_end_undone);
}

static void undo(struct request *request)
{
    ((struct import *)request->own)->is_idle = false;
    request_run(request, LANE_STORE, find_unstored_pages, erase_pages);
}

/* Returns false for a page that is not worth the engine's look. */
static bool offer_page(struct request *request)
{
    struct import *import = request->own;
    if (!request->served) {
        import->n_refused++;
        return false;
    }
    msgpack_object_bin page = import->params.values[PARAM_PAGE]->via.bin;
    struct cache_command command = {.kind = CACHE_COMMAND_WRITE, .owner = import->visit.session.id};
    if (page.size == sizeof(struct record) + request->served->runner->info.page_bytes)
        memcpy(&command.alias, page.ptr + offsetof(struct record, key), sizeof command.alias);
    bool is_expected = find_place(import, &command.alias);
    if (!is_expected || import->place < import->n_public) {
        ++*(is_expected ? &import->n_published : &import->n_refused);
        return false;
    }
    command.key = import->own.items[import->place];
    buf_add(&command.record, page.ptr, page.size);
    keys_add(&import->offered, &command.key);
    request->undo = undo;
    request_send_cache_command(request, command, count_page);
    return true;
}

static void offer_first_page(struct request *request)
{
    struct import *import = request->own;
    import->n_public =
        published_pages(&request->served->published, &request->prepared.encoded.tokens);
    visit_make_keys(request, (int)import->n_public, &import->own, &import->expected);
    if (!offer_page(request))
        take_piece(request);
}

static void refuse_pages(struct request *request)
{
    request_warn(request, "no pages are imported: %s", request->error.message);
    offer_page(request);
    take_piece(request);
}

/* The default may be the same model under another name, which the pages' keys would prove. */
static void try_default_model(struct request *request)
{
    ((struct import *)request->own)->missing_model = request->model_name;
    request->model_name = xstrdup(models_default_name(request->server->models));
    request->without_model = refuse_pages;
    request_find_model(request);
}

static int store_import(struct request *request, struct error *error)
{
    struct import *import = request->own;
    struct session *session = &import->visit.session;
    struct store *store = request->tenant->store;
    const char *named = import->missing_model ?: request->model_name;
    if (import->accepted.n + import->n_published > 0) {
        visit_adopt_model(request);
        session->n_tokens = (int)request->prepared.encoded.tokens.n;
    } else if (named) {
        session->model = xstrdup(named);
    }
    store_begin(store, true);
    visit_check_room(request, import->visit.transcript.n_bytes);
    store_save(store, session, &import->visit.transcript);
    store_hold(store, session->id, &import->accepted, NULL);
    if (request->params.values[PARAM_CREATED_MS] || request->params.values[PARAM_USED_MS])
        store_backdate(
            store, session,
            (int64_t)params_natural(&request->params, PARAM_CREATED_MS, session->created_ms),
            (int64_t)params_natural(&request->params, PARAM_USED_MS, session->used_ms));
    return store_end(store, error);
}

static void answer(struct request *request)
{
    const struct import *import = request->own;
    struct writer done;
    visit_begin_answer(request, &done);
    writer_unsigned(&done, "pages", import->accepted.n + import->n_published);
    writer_unsigned(&done, "pages_refused", import->n_refused);
    request_answer(request, &done);
}

static void hold_pages(struct request *request)
{
    const struct import *import = request->own;
    request->undo = NULL;
    request_send_cache_command(
        request, (struct cache_command){CACHE_COMMAND_HOLD, .keys = keys_copy(&import->accepted)},
        answer);
}

/* Returns true if that ended the step. */
static bool use_piece(struct request *request)
{
    struct import *import = request->own;
    struct error error;
    int r = params_read(&import->piece->frame.root, "data", PARAM_BIT(GENERATED),
                        PARAM_BIT(MESSAGES) | PARAM_BIT(PAGE) | PARAM_BIT(LAST), &import->params,
                        &error);
    if (r < 0) {
        request_fail(request, r, error.message);
    } else if (import->params.values[PARAM_MESSAGES]) {
        request_run(request, LANE_LONG_TEXT, add_messages, take_piece);
    } else if (import->params.values[PARAM_LAST]) {
        request->committed = true;
        request_run(request, LANE_STORE, store_import, hold_pages);
    } else if (!import->has_pages) {
        import->has_pages = true;
        request->without_model = request->model_name ? try_default_model : refuse_pages;
        visit_find_model(request);
    } else {
        return offer_page(request);
    }
    return true;
}

static void take_piece(struct request *request)
{
    struct import *import = request->own;
    do {
        piece_free(request, import->piece);
        import->piece = list_first(&import->backlog, struct piece, link);
        if ((import->is_idle = !import->piece))
            return;
        list_remove(&import->piece->link);
        import->backlog_bytes -= memory_of(import->piece);
        request_hold_input(request, import->backlog_bytes > BACKLOG_BYTES);
    } while (!use_piece(request));
}

static void receive(struct request *request, char *bytes, size_t size, const struct frame *frame)
{
    struct import *import = request->own;
    struct piece *piece = xmalloc(sizeof *piece);
    *piece = (struct piece){.bytes = bytes, .size = size, .frame = *frame};
    list_insert_before(&import->backlog, &piece->link);
    import->backlog_bytes += memory_of(piece);
    request->tenant->held_bytes += memory_of(piece);
    struct error error;
    if (tenant_check_bytes(request->tenant, 0, &error) < 0) {
        request_spoil(request, -EBUSY, error.message);
    } else if (import->is_idle) {
        take_piece(request);
    } else if (import->backlog_bytes > BACKLOG_BYTES && import->visit.ticket.next) {
        /* What it waits for may itself be waiting for this connection's input. */
        request_fail(request, -EBUSY, "another request is using a session of that name");
    } else {
        request_hold_input(request, import->backlog_bytes > BACKLOG_BYTES);
    }
}

static void start(struct request *request)
{
    list_init(&((struct import *)request->own)->backlog);
    visit_start(request, VISIT_NEW, take_piece);
}

static void destroy(struct request *request)
{
    struct import *import = request->own;
    visit_destroy(request);
    piece_free(request, import->piece);
    list_for_each (struct piece, piece, &import->backlog, link)
        piece_free(request, piece);
    keys_free(&import->expected);
    keys_free(&import->own);
    keys_free(&import->accepted);
    keys_free(&import->offered);
    free(import->missing_model);
}

const struct request_class session_import_class = {
    .need = NEED_WEIGHTS,
    .prepare = expect_pages,
    .proceed = offer_first_page,
    .send_cut_short = request_send_finish,
    .start = start,
    .own_size = sizeof(struct import),
    .destroy = destroy,
    .receive = receive,
};
