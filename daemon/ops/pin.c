/* Hard pins, of a session or of a prefix. One is stored once the engine has taken it. */
#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/ops/cache_list.h"
#include "daemon/ops/classes.h"
#include "daemon/request/charge.h"
#include "daemon/sessions/session_op.h"
#include "libkv/session/holds.h"
#include "libkv/session/pins.h"
#include "libkv/session/prompt.h"

#define INPUT_KEYS                                                                        \
    (PARAM_BIT(MESSAGES) | PARAM_BIT(TOOLS) | PARAM_BIT(TOOL_CHOICE) | PARAM_BIT(THINK) | \
     PARAM_BIT(PROMPT) | PARAM_BIT(TOKENS))

struct pinning {
    struct visit visit;
    int64_t owner;
    bool exists;    /* in the store: the session, or a pin of that name */
    bool is_stored; /* this very pin, which is only taking its pages again */
    request_work *store;
    request_step *answer;

    /* For a prefix. */
    struct stored_pin pin;
    struct json_object *input;
    struct tokens published;
    int64_t ttl_ms;
    bool only_if_due; /* for unpinning */
};

static void destroy(struct request *request)
{
    struct pinning *pinning = request->own;
    visit_destroy(request);
    stored_pin_free(&pinning->pin);
    json_object_put(pinning->input);
    tokens_free(&pinning->published);
}

static int record_pages(struct request *request, struct error *error)
{
    const struct pinning *pinning = request->own;
    return visit_record_pages(request, pinning->owner, pinning->exists, error);
}

static void give_up(struct request *request)
{
    const struct job_result *result = &request->generation.result;
    visit_let_go(request, CACHE_COMMAND_ERASE);
    if (result->refused_pin.bytes) {
        request_fail(request, -EDQUOT, visit_pin_refusal(request).message);
        return;
    }
    request_send_finish(request, result->finish);
    request_end(request);
}

static void succeed(struct request *request)
{
    struct pinning *pinning = request->own;
    pinning->visit.loose_pin = 0;
    visit_let_go(request, CACHE_COMMAND_ERASE);
    pinning->answer(request);
}

static void conclude(struct request *request)
{
    struct pinning *pinning = request->own;
    const struct job_result *result = &request->generation.result;
    request->committed = true;
    if (!finish_is_complete(result->finish) || result->refused_pin.bytes) {
        request_run(request, LANE_STORE, record_pages, give_up);
        return;
    }
    pinning->visit.loose_pin = pinning->is_stored ? 0 : pinning->owner;
    request_run(request, LANE_STORE, pinning->store, succeed);
}

static void publish(struct request *request)
{
    struct pinning *pinning = request->own;
    models_unpublish(request->server->models, request->tenant, pinning->owner);
    request->tenant->may_have_published |= pinning->pin.published;
    if (pinning->pin.published)
        published_add(&request->served->published, request->tenant, pinning->owner,
                      &pinning->published);
}

static void proceed(struct request *request)
{
    const struct runner_info *info = &request->served->runner->info;
    size_t bytes = DIV_UP(request->prepared.encoded.tokens.n, PAGE_TOKENS) * info->page_bytes;
    struct pinning *pinning = request->own;
    struct pin_excess *excess = &request->generation.result.refused_pin;
    *excess = pins_check(&request->tenant->account, bytes, bytes, info->pin_bytes);
    if (excess->bytes) { /* It is not worth computing. */
        give_up(request);
        return;
    }
    const struct tokens *tokens = &request->prepared.encoded.tokens;
    for (size_t i = 0; pinning->pin.published && i < tokens->n; i++)
        tokens_add(&pinning->published, tokens->ids[i]);
    if (request->restoring) { /* Those who waited for this can share the computing of it. */
        publish(request);
        models_release(request->server->models, TAKE(request->restoring));
    }
    struct job_spec spec = {.owner = pinning->owner,
                            .pin = true,
                            .n_public = pinning->pin.published ? CHAIN_PUBLIC : 0};
    visit_warm(request, spec, conclude);
}

/* A session */

static int store_session(struct request *request, struct error *error)
{
    struct session *session = &((struct visit *)request->own)->session;
    struct store *store = request->tenant->store;
    session->pinned = true;
    session->n_tokens = session->n_tokens ?: (int)request->generation.n_prompt;
    store_begin(store, true);
    store_save(store, session, NULL);
    store_check_pins(store);
    store_hold(store, session->id, &request->generation.result.keys, NULL);
    return visit_end_storing(request, error);
}

static void pin_session(struct request *request)
{
    struct pinning *pinning = request->own;
    const struct session *session = &pinning->visit.session;
    pinning->owner = session->id;
    pinning->exists = true;
    pinning->is_stored = session->pinned;
    pinning->store = store_session;
    pinning->answer = visit_answer;
    if (request->connection || session->pinned) /* It may have been unpinned since the review. */
        visit_find_model(request);
    else
        request_end(request);
}

static void start_session(struct request *request)
{
    visit_start(request, VISIT_CHANGE, pin_session);
}

const struct request_class session_pin_class = {
    .need = NEED_WEIGHTS,
    .prepare = visit_prepare_prefix,
    .proceed = proceed,
    .send_cut_short = request_send_finish,
    .start = start_session,
    .own_size = sizeof(struct pinning),
    .destroy = destroy,
};

static void start_own(struct server *server, struct tenant *tenant,
                      const struct request_class *class, const char *name,
                      struct served_model *restoring)
{
    struct request *request = request_new_own(server, tenant, class);
    if (request) {
        ((struct visit *)request->own)->name = xstrdup(name);
        request->restoring = models_hold(restoring);
        class->start(request);
    }
}

void session_pin_again(struct server *server, struct tenant *tenant, const char *name)
{
    start_own(server, tenant, &session_pin_class, name, NULL);
}

/* A prefix */

static int prepare_prefix(struct request *request, struct error *error)
{
    struct pinning *pinning = request->own;
    const struct model *model = request->served->model;
    struct json_object *messages = json_get(pinning->input, "messages");
    struct json_object *think = json_get(pinning->input, "think");
    struct json_object *text = json_get(pinning->input, "prompt");
    struct json_object *list = json_get(pinning->input, "tokens");
    CLEANUP(tokens_free) struct tokens ids = {0};
    for (size_t i = 0; i < json_length(list); i++)
        tokens_add(&ids, json_object_get_int(json_object_array_get_idx(list, i)));
    struct input input = {
        .chat.think = !think                           ? THINK_DEFAULT
                      : json_object_get_boolean(think) ? THINK_ON
                                                       : THINK_OFF,
        .chat.uses_calls = json_get(pinning->input, "tool_choice") != NULL,
        .text = json_object_get_string(text),
        .text_size = json_object_get_string_len(text),
        .ids = &ids,
        .context = request->served->runner->info.context,
    };
    if (!messages)
        return input_encode(model, &input, &request->prepared.encoded, error);
    CLEANUP(chat_input_free) struct chat_input chat = input.chat;
    int r = chat_input_parse(&chat, messages, json_get(pinning->input, "tools"), error);
    if (r >= 0)
        r = transcript_extend(&pinning->visit.transcript, chat.messages, NULL, error);
    input.chat = chat;
    return r < 0 ? r
                 : prompt_for_prefix(model, &pinning->visit.transcript, input,
                                     &request->prepared.encoded.tokens, error);
}

static int store_prefix(struct request *request, struct error *error)
{
    struct pinning *pinning = request->own;
    struct store *store = request->tenant->store;
    if (!pinning->is_stored && request->model_name)
        pinning->pin.model = xstrdup(request->model_name);
    pinning->pin.n_tokens = (int)request->generation.n_prompt;
    if (pinning->ttl_ms)
        pinning->pin.expires_ms = clock_unix_ms() + pinning->ttl_ms;
    store_begin(store, true);
    if (!pinning->is_stored)
        store_check_room(store, &pinning->visit.limits, false, request->text_size);
    store_save_pin(store, &pinning->pin, pinning->input);
    store_check_pins(store);
    store_hold(store, pinning->owner, &request->generation.result.keys, &pinning->visit.orphans);
    return visit_end_storing(request, error);
}

static void answer_prefix(struct request *request)
{
    struct pinning *pinning = request->own;
    size_t bytes = request->generation.result.keys.n * request->served->runner->info.page_bytes;
    publish(request);
    if (pinning->ttl_ms)
        server_review_pins_in(request->server, pinning->ttl_ms);
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    cache_write_pin(&done, request->server, &pinning->pin, bytes);
    request_answer(request, &done);
}

/* Without `input`, it is the stored pin that is wanted. */
static int load_pin(struct request *request, struct error *error)
{
    struct pinning *pinning = request->own;
    struct store *store = request->tenant->store;
    pinning->is_stored = !pinning->input;
    store_begin(store, false);
    pinning->exists = store_load_pin(store, pinning->visit.name, &pinning->pin,
                                     pinning->is_stored ? &pinning->input : NULL);
    return store_end(store, error);
}

static void pin_prefix(struct request *request)
{
    struct pinning *pinning = request->own;
    struct stored_pin *pin = &pinning->pin;
    if (pinning->is_stored && !pinning->exists) {
        request_end(request);
        return;
    }
    if (pinning->is_stored) {
        request->model_name = pin->model ? xstrdup(pin->model) : NULL;
        request->text_size = SIZE_MAX;
    } else {
        stored_pin_free(pin);
        pin->id = store_pin_id(pinning->visit.name);
        pin->name = xstrdup(pinning->visit.name);
        pin->published = params_flag(&request->params, PARAM_PUBLISH, false);
    }
    pinning->owner = pin->id;
    pinning->store = store_prefix;
    pinning->answer = answer_prefix;
    request_find_model(request);
}

static void make_room(struct request *request)
{
    visit_make_room(request, ((struct visit *)request->own)->next);
}

static void join_queue(struct request *request, request_step *next)
{
    struct visit *visit = request->own;
    visit->next = next;
    visit->ticket = (struct ticket){
        .request = request, .next = make_room, .names = {xstrdup(visit->name)}, .is_pin = true};
    queue_join(&visit->ticket);
}

static void load_for_pinning(struct request *request)
{
    request_run(request, LANE_STORE, load_pin, pin_prefix);
}

static void queue_for_pinning(struct request *request)
{
    join_queue(request, load_for_pinning);
}

static int read_input(struct request *request, struct error *error)
{
    struct pinning *pinning = request->own;
    pinning->ttl_ms = (int64_t)params_natural(&request->params, PARAM_TTL_MS, 0);
    int r = request_charge(request, request_tree_bytes(&request->params), error);
    if (r >= 0)
        r = params_json(&request->params, INPUT_KEYS, &pinning->input, error);
    if (r < 0 || (pinning->visit.name = params_string(&request->params, PARAM_NAME)))
        return r;
    CLEANUP(freep) char *text = json_to_string(pinning->input, JSON_MINIMAL);
    const char *model = request->model_name ?: "";
    struct checksum sum = checksum_extend((struct checksum){0}, model, strlen(model));
    pinning->visit.name =
        xasprintf("pin-%.8s", checksum_hex(checksum_extend(sum, text, strlen(text))).text);
    return 0;
}

static void start_prefix(struct request *request)
{
    request->wait.is_restoring = true; /* One that restores this pin may be waiting for it. */
    ((struct visit *)request->own)->limits.bytes = request->tenant->quota.disk_bytes;
    if (params_flag(&request->params, PARAM_PUBLISH, false) && !request->is_admin)
        request_fail(request, -EPERM, "only an administrator may publish a prefix");
    else if (request->connection)
        request_run(request, LANE_STORE, read_input, queue_for_pinning);
    else
        queue_for_pinning(request);
}

const struct request_class cache_pin_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare_prefix,
    .proceed = proceed,
    .send_cut_short = request_send_finish,
    .start = start_prefix,
    .own_size = sizeof(struct pinning),
    .destroy = destroy,
};

void cache_pin_again(struct server *server, struct tenant *tenant, const char *name,
                     struct served_model *restoring)
{
    start_own(server, tenant, &cache_pin_class, name, restoring);
}

static int remove_pin(struct request *request, struct error *error)
{
    struct pinning *pinning = request->own;
    struct store *store = request->tenant->store;
    const struct stored_pin *pin = &pinning->pin;
    store_begin(store, true);
    pinning->exists = store_load_pin(store, pinning->visit.name, &pinning->pin, NULL);
    /* One that was due may have been renewed since. */
    if (pinning->exists && (!pinning->only_if_due || stored_pin_has_expired(pin))) {
        pinning->owner = pin->id;
        store_remove_pin(store, pin);
        store_hold(store, pin->id, &(struct keys){0}, &pinning->visit.orphans);
    }
    int r = visit_end_storing(request, error);
    if (r >= 0 && !pinning->exists && !pinning->only_if_due)
        return error_set(
            error, ENOENT,
            "there is no pin '%s'; see `kvctl cache list`, or for a session `kvctl session unpin`",
            pinning->visit.name);
    return r;
}

static void erase_pages(struct request *request)
{
    struct pinning *pinning = request->own;
    struct cache_command command = {CACHE_COMMAND_ERASE, .owner = pinning->owner,
                                    .keys = keys_copy(&pinning->visit.orphans)};
    keys_free(&pinning->visit.orphans);
    models_unpublish(request->server->models, request->tenant, pinning->owner);
    request_send_cache_command(request, command, request_answer_plainly);
}

static void unpin_prefix(struct request *request)
{
    request->committed = true;
    request_run(request, LANE_STORE, remove_pin, erase_pages);
}

static void start_unpin(struct request *request)
{
    struct pinning *pinning = request->own;
    pinning->only_if_due = !request->connection;
    pinning->visit.name = pinning->visit.name ?: params_string(&request->params, PARAM_NAME);
    join_queue(request, unpin_prefix);
}

const struct request_class cache_unpin_class = {
    .start = start_unpin, .own_size = sizeof(struct pinning), .destroy = destroy};

void cache_pin_expire(struct server *server, struct tenant *tenant, const char *name)
{
    start_own(server, tenant, &cache_unpin_class, name, NULL);
}
