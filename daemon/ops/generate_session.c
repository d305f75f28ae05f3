/*
 * `generate` with `session` or `continue`: one turn of a session. The turn is stored whole before
 * `done` is sent, or not at all. The pages of a turn that is not stored are erased, because they
 * hold text that is in no session.
 */
#include "daemon/ops/generate.h"
#include "daemon/ops/pins.h"
#include "daemon/request/chat_params.h"
#include "daemon/sessions/pinning.h"
#include "daemon/sessions/session_model.h"
#include "libkv/session/holds.h"
#include "libkv/session/prompt.h"

struct turn {
    struct session_op op;
    int n_earlier_tokens; /* of the session before this turn */
    size_t n_known_pages; /* of this turn's pages, those that the session already held */
    bool removes_text;    /* The turn rewinds, or replaces the system message. */
    bool drops_pin; /* Erasing must also take the session's pin and its pages that are not held. */
};

static void start(struct request *request)
{
    session_op_open(request, SESSION_LOCK_OR_CREATE, session_find_model);
}

static int prepare(struct request *request, struct error *error)
{
    struct transcript *transcript = &((struct session_op *)request->state)->transcript;
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    CLEANUP(json_object_putp) struct json_object *given = NULL;
    int r, n_rewound = (int)params_integer(&request->params, "rewind", 0);
    if ((r = session_check_model(request, error)) < 0 ||
        (r = chat_params_read(&request->params, &chat, error)) < 0 ||
        (r = params_json(&request->params, NAMES("keep"), &given, error)) < 0 ||
        (r = transcript_rewind(transcript, n_rewound, error)) < 0 ||
        (r = transcript_start_turn(transcript, chat.messages, error)) < 0)
        return r;
    struct input input = generate_limits(request);
    input.chat = chat;
    input.keep = json_get(given, "keep");
    r = prompt_for_reply(request_chat_model(request), transcript, input, &request->prep->prompt,
                         error);
    transcript_unload(transcript);
    return r < 0 ? r : generate_prepare_reply(request, chat.tools, error);
}

/* The reply is not charged to the tenant: the context bounds it, and it is too late to refuse. */
static int add_reply(struct transcript *transcript, const struct request *request,
                     struct error *error)
{
    struct generated generated = {request->generation->tokens,
                                  request_chat_model(request)->tokenizer_fingerprint.text};
    CLEANUP(message_free)
    struct message message = reply_text_to_message(&request->generation->text);
    transcript->meter = (struct meter){0};
    return transcript_add(transcript, &message, generated, error);
}

static void erase_pages(struct request *request, request_step *next)
{
    struct turn *turn = request->state;
    orphans_erase(request, &turn->op.orphans, turn->drops_pin ? turn->op.session.id : 0, next);
}

static void restore_dropped_pin(struct request *request)
{
    const struct turn *turn = request->state;
    if (turn->drops_pin && turn->op.session.pinned)
        session_pin_restore(request->daemon, request->tenant, turn->op.name);
}

static void finish_rollback(struct request *request)
{
    restore_dropped_pin(request);
    request_end_rolled_back(request);
}

static void roll_back(struct request *request)
{
    erase_pages(request, finish_rollback);
}

/* A failed job reports no page keys, so its pages must be found by their owner. */
static void roll_back_failed_job(struct request *request)
{
    struct turn *turn = request->state;
    turn->drops_pin = true;
    roll_back(request);
}

static int store_turn(struct request *request, struct error *error)
{
    struct turn *turn = request->state;
    struct session_op *op = &turn->op;
    struct session *session = &op->session;
    struct store *store = request->tenant->store;
    const struct generation *generation = request->generation;
    const struct job_result *result = &generation->result;
    CLEANUP(keys_free) struct keys released = {0};
    int r = add_reply(&op->transcript, request, error);
    if (r < 0)
        return r;
    turn->n_earlier_tokens = session->n_tokens;
    turn->removes_text = op->transcript.n_stored < (size_t)session->n_messages;
    session->n_tokens = (int)(generation->n_prompt + generation->tokens.n);
    session_adopt_model(request);

    /* If the pin could not grow to cover this turn, it still needs the earlier pages. */
    bool keeps_old_pages = result->keys.n == 0 || result->refused_pin.bytes;
    store_begin(store, true);
    if (session->revision == 0)
        session_op_check_quota(request, 0);
    if (turn->removes_text)
        store_release_after(store, session, op->transcript.n_stored, &released);
    store_save(store, session, &op->transcript);
    if (result->explanation)
        turn->n_known_pages = store_count_held(
            store, session->id, &(struct keys){result->keys.items, result->n_chain_keys, 0});
    store_hold(store, session->id, &result->keys, keeps_old_pages ? NULL : &op->orphans.keys);
    store_find_orphans(store, &released, &op->orphans.keys);
    if ((r = orphans_commit(request, &op->orphans, error)) < 0) {
        turn->drops_pin = session->pinned;
        request->rollback = roll_back;
        return error_wrap(error, r, "the turn could not be stored, so the session is as it was");
    }
    turn->drops_pin = session->pinned && turn->removes_text && keeps_old_pages;
    return 0;
}

/* The engine's history has only the latest requests, and none from before a restart. The store
 * knows better which pages the session once had. */
static void correct_explanation(const struct turn *turn, const struct job_result *result,
                                size_t n_prompt)
{
    struct explanation *why = result->explanation;
    int n_reused = tier_total(result->n_reused);
    int n_known = (int)MIN(turn->n_known_pages, (n_prompt - 1) / PAGE_TOKENS) * PAGE_TOKENS;
    if (why->miss == MISS_NO_SNAPSHOT && why->position >= n_known)
        return;
    if (n_reused < n_known && why->miss != MISS_EVICTED)
        *why = (struct explanation){
            .miss = MISS_EVICTED, .n_steps = why->n_steps, .position = n_known};
    else if (why->miss == MISS_NEW && turn->n_known_pages == 0 && turn->n_earlier_tokens > 0)
        *why = (struct explanation){
            .miss = MISS_EVICTED, .n_steps = why->n_steps, .position = turn->n_earlier_tokens};
}

static void answer(struct request *request)
{
    const struct session_op *op = request->state;
    restore_dropped_pin(request);
    generate_answer(request, op->name);
}

static void erase_and_answer(struct request *request)
{
    erase_pages(request, answer);
}

static void answer_stored(struct request *request)
{
    struct turn *turn = request->state;
    const struct job_result *result = &request->generation->result;
    if (result->explanation)
        correct_explanation(turn, result, request->generation->n_prompt);
    if (result->refused_pin.bytes)
        request_warn(request, "the session's pin does not cover this turn: %s",
                     pin_refusal(request).message);
    if (turn->removes_text) {
        erase_and_answer(request);
    } else {
        orphans_dispose(request, &turn->op.orphans, CACHE_COMMAND_ERASE);
        answer(request);
    }
}

static int find_unstored_pages(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    orphans_record_job(request, &op->orphans, 0, false, error);
    return 0;
}

static void on_generated(struct request *request)
{
    request->committed = true;
    if (finish_is_complete(request->generation->result.finish) && !request->abandoned)
        request_run(request, WORKER_STORE, store_turn, answer_stored);
    else
        request_run(request, WORKER_STORE, find_unstored_pages, erase_and_answer);
}

static void proceed(struct request *request)
{
    const struct session *session = &((struct session_op *)request->state)->session;
    request->generation->rollback_if_failed = roll_back_failed_job;
    generate_submit(request, (struct job_spec){.owner = session->id, .pin = session->pinned},
                    on_generated);
}

const struct operation generate_session_op = {
    .name = "generate",
    .variant_of = &generate_op,
    .selected_by = NAMES("session", "continue"),
    .state_size = sizeof(struct turn),
    .destroy = session_op_destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cancelled = generate_send_cancelled,
};
