/* `generate` in a session. The turn is stored whole, before `done`, or not at all. */
#include "common/base/alloc.h"
#include "daemon/ops/classes.h"
#include "daemon/ops/generate.h"
#include "daemon/sessions/session_op.h"
#include "libkv/session/holds.h"
#include "libkv/session/prompt.h"

struct turn {
    struct visit visit;
    int n_earlier_tokens;
    bool removes_text;    /* It rewinds, or replaces the system message. */
    size_t n_known_pages; /* of its own, that the session held already */
};

static void start(struct request *request)
{
    visit_start(request, VISIT_ANY, visit_find_model);
}

static int prepare(struct request *request, struct error *error)
{
    struct transcript *transcript = &((struct visit *)request->own)->transcript;
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    CLEANUP(json_object_putp) struct json_object *keys = NULL;
    int r, n_rewound = (int)params_natural(&request->params, PARAM_REWIND, 0);
    if ((r = visit_check_model(request, error)) < 0 ||
        (r = params_chat(&request->params, &chat, error)) < 0 ||
        (r = params_json(&request->params, PARAM_BIT(KEEP), &keys, error)) < 0 ||
        (r = transcript_rewind(transcript, n_rewound, error)) < 0 ||
        (r = transcript_start_turn(transcript, chat.messages, error)) < 0)
        return r;
    struct input input = generate_limits(request);
    input.chat = chat;
    input.keep = json_get(keys, "keep");
    r = prompt_for_reply(request->served->model, transcript, input, &request->prepared.encoded,
                         error);
    transcript_unload(transcript);
    return r < 0 ? r : generate_prepare_reply(request, chat.tools, error);
}

/* The context bounds a reply, and one that has been generated is not refused for its memory. */
static int add_reply(struct transcript *transcript, const struct request *request,
                     struct error *error)
{
    struct generated generated = {request->generation.tokens,
                                  request->served->model->tokenizer_fingerprint.text};
    CLEANUP(message_free) struct message message = reply_text_to_message(&request->generation.text);
    transcript->meter = (struct meter){0};
    return transcript_add(transcript, &message, generated, error);
}

static void undo_turn(struct request *request)
{
    visit_erase(request, request_end_undone);
}

/* A failed job reports no keys, so its pages are found by their owner. */
static void undo_failed_job(struct request *request)
{
    ((struct visit *)request->own)->drops_pin = true;
    undo_turn(request);
}

static int store_turn(struct request *request, struct error *error)
{
    struct turn *turn = request->own;
    struct visit *visit = &turn->visit;
    struct session *session = &visit->session;
    struct store *store = request->tenant->store;
    const struct generation *generation = &request->generation;
    const struct job_result *result = &generation->result;
    CLEANUP(keys_free) struct keys released = {0};
    int r = add_reply(&visit->transcript, request, error);
    if (r < 0)
        return r;
    turn->n_earlier_tokens = session->n_tokens;
    turn->removes_text = visit->transcript.n_stored < (size_t)session->n_messages;
    session->n_tokens = (int)(generation->n_prompt + generation->tokens.n);
    visit_adopt_model(request);

    /* A pin that could not follow the turn still has the earlier pages. */
    bool keeps_old_pages = result->keys.n == 0 || result->refused_pin.bytes;
    store_begin(store, true);
    if (session->revision == 0)
        visit_check_room(request, 0);
    if (turn->removes_text)
        store_release_after(store, session, visit->transcript.n_stored, &released);
    store_save(store, session, &visit->transcript);
    if (result->keys.n > 0)
        turn->n_known_pages =
            store_hold(store, session->id, &result->keys, keeps_old_pages ? NULL : &visit->orphans);
    store_find_orphans(store, &released, &visit->orphans);
    if ((r = visit_end_storing(request, error)) < 0) {
        visit->drops_pin = session->pinned;
        request->undo = undo_turn;
        return error_wrap(error, r, "the turn could not be stored, so the session is as it was");
    }
    visit->drops_pin = session->pinned && turn->removes_text && keeps_old_pages;
    return 0;
}

/* The engine remembers only the latest requests, and none from before a restart. */
static void correct_explanation(const struct turn *turn, const struct job_result *result,
                                size_t n_prompt)
{
    struct explanation *why = result->explanation;
    int n_reused = tier_total(result->n_reused);
    int n_known = (int)MIN(turn->n_known_pages, (n_prompt - 1) / PAGE_TOKENS) * PAGE_TOKENS;
    if (n_reused < n_known && why->miss != MISS_EVICTED)
        *why = (struct explanation){
            .miss = MISS_EVICTED, .n_steps = why->n_steps, .position = n_known};
    else if (why->miss == MISS_NEW && turn->n_known_pages == 0 && turn->n_earlier_tokens > 0)
        *why = (struct explanation){
            .miss = MISS_EVICTED, .n_steps = why->n_steps, .position = turn->n_earlier_tokens};
}

static void answer(struct request *request)
{
    generate_answer(request, ((struct visit *)request->own)->name);
}

static void answer_stored(struct request *request)
{
    const struct turn *turn = request->own;
    const struct job_result *result = &request->generation.result;
    if (result->explanation)
        correct_explanation(turn, result, request->generation.n_prompt);
    if (result->refused_pin.bytes)
        request_warn(request, "the session's pin does not cover this turn: %s",
                     visit_pin_refusal(request).message);
    if (turn->removes_text) {
        visit_erase(request, answer);
    } else {
        visit_let_go(request, CACHE_COMMAND_ERASE);
        answer(request);
    }
}

/* The pages of a turn that is not stored have text that no session has. */
static int find_unstored_pages(struct request *request, struct error *error)
{
    visit_record_pages(request, 0, false, error);
    return 0;
}

static void answer_unstored(struct request *request)
{
    visit_erase(request, answer);
}

static void conclude(struct request *request)
{
    request->committed = true;
    if (finish_is_complete(request->generation.result.finish) && !request->unwanted)
        request_run(request, LANE_STORE, store_turn, answer_stored);
    else
        request_run(request, LANE_STORE, find_unstored_pages, answer_unstored);
}

static void proceed(struct request *request)
{
    const struct session *session = &((struct visit *)request->own)->session;
    request->undo_failed_job = undo_failed_job;
    generate_submit(request, (struct job_spec){.owner = session->id, .pin = session->pinned},
                    conclude);
}

const struct request_class turn_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cut_short = generate_send_cut_short,
    .start = start,
    .own_size = sizeof(struct turn),
    .destroy = visit_destroy,
};
