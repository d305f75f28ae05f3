/*
 * `cache_pin`: keeps the KV pages of a prompt prefix in the pool, and may publish them to every
 * tenant. The pin's input is stored as JSON, so that its pages can be computed again after a
 * restart or a change of model. See sessions/pinning.h.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/ops/pins.h"
#include "daemon/request/charge.h"
#include "daemon/request/chat_params.h"
#include "daemon/request/start.h"
#include "daemon/sessions/lock.h"
#include "daemon/sessions/orphans.h"
#include "daemon/sessions/pinning.h"
#include "libkv/session/holds.h"
#include "libkv/session/prompt.h"

static const struct param keys[] = {
    CHAT_KEYS,
    {"prompt", PARAM_TEXT, .one_of = true},
    {"tokens", PARAM_TOKEN_IDS, .one_of = true},
    MODEL_KEY,
    {"name", PARAM_NAME},
    {"ttl_ms", PARAM_INTEGER(1, 1e12)},
    {"publish", PARAM_BOOL},
    {0},
};

/* The keys that make up a pin's input. A pin's default name hashes them in this order. */
#define INPUT_KEYS NAMES("messages", "tools", "think", "prompt", "tokens", "tool_choice")

/* An internal request restores a stored pin, and reads `pin` and `input` from the store. */
struct cache_pin {
    struct name_lock lock;
    struct stored_pin pin;
    bool exists; /* The store has a pin of this name. */
    struct json_object *input;
    int64_t ttl_ms;
    struct store_limits limits;
    struct tokens published;      /* a copy of the prompt, if it is to be published */
    struct served_model *blocked; /* whose users wait for that */
    struct orphans orphans;
    int64_t unstored_pin; /* the owner of a pin that only the engine has so far, or 0 */
};

static int encode_input(struct request *request, struct error *error)
{
    const struct cache_pin *self = request->state;
    const struct chat_model *model = request_chat_model(request);
    struct json_object *messages = json_get(self->input, "messages");
    struct json_object *think = json_get(self->input, "think");
    struct json_object *text = json_get(self->input, "prompt");
    struct json_object *list = json_get(self->input, "tokens");
    CLEANUP(tokens_free) struct tokens ids = {0};
    for (size_t i = 0; i < json_length(list); i++)
        tokens_add(&ids, json_object_get_int(json_object_array_get_idx(list, i)));
    struct input input = {
        .chat.think = !think                           ? THINK_DEFAULT
                      : json_object_get_boolean(think) ? THINK_ON
                                                       : THINK_OFF,
        .chat.uses_calls = json_get(self->input, "tool_choice") != NULL,
        .text = json_object_get_string(text),
        .text_size = json_object_get_string_len(text),
        .ids = &ids,
        .context = request->served->runner->info.context,
    };
    if (!messages)
        return input_encode(model, &input, &request->prep->prompt, error);
    CLEANUP(transcript_free) struct transcript transcript = {0};
    CLEANUP(chat_input_free) struct chat_input chat = input.chat;
    int r = chat_input_parse(&chat, messages, json_get(self->input, "tools"), error);
    if (r >= 0)
        r = transcript_extend(&transcript, chat.messages, NULL, error);
    input.chat = chat;
    return r < 0
               ? r
               : prompt_for_prefix(model, &transcript, input, &request->prep->prompt.tokens, error);
}

/* Replaces whatever the pin of this name had published. */
static void publish(struct request *request)
{
    const struct cache_pin *self = request->state;
    models_unpublish(request->daemon->models, request->tenant, self->pin.id);
    request->tenant->may_have_published |= self->pin.published;
    if (self->pin.published)
        published_add(&request->served->published, request->tenant, self->pin.id, &self->published);
}

static int store_pin(struct request *request, struct error *error)
{
    struct cache_pin *self = request->state;
    struct store *store = request->tenant->store;
    bool is_new = !request->is_internal;
    if (is_new && request->prep->model_name)
        self->pin.model = xstrdup(request->prep->model_name);
    self->pin.n_tokens = (int)request->generation->n_prompt;
    if (self->ttl_ms)
        self->pin.expires_ms = clock_unix_ms() + self->ttl_ms;
    store_begin(store, true);
    if (is_new)
        store_check_room(store, &self->limits, false, request->prep->text_size);
    store_save_pin(store, &self->pin, self->input);
    store_check_pins(store);
    store_hold(store, self->pin.id, &request->generation->result.keys, &self->orphans.keys);
    return orphans_commit(request, &self->orphans, error);
}

static void answer(struct request *request)
{
    struct cache_pin *self = request->state;
    struct daemon *daemon = request->daemon;
    self->unstored_pin = 0;
    orphans_dispose(request, &self->orphans, CACHE_COMMAND_ERASE);
    publish(request);
    if (self->ttl_ms)
        daemon->hooks->on_pin_ttl(daemon, self->ttl_ms);
    struct writer done;
    request_begin(request, &done, "done");
    pin_write(&done, daemon, &self->pin, request->generation->result.pinned_bytes);
    request_answer(request, &done);
}

static int record_pages(struct request *request, struct error *error)
{
    struct cache_pin *self = request->state;
    return orphans_record_job(request, &self->orphans, self->pin.id, self->exists, error);
}

static void give_up(struct request *request)
{
    struct cache_pin *self = request->state;
    orphans_dispose(request, &self->orphans, CACHE_COMMAND_ERASE);
    pin_give_up(request);
}

static void on_prefilled(struct request *request)
{
    struct cache_pin *self = request->state;
    request->committed = true;
    if (!pin_was_taken(request)) {
        request_run(request, WORKER_STORE, record_pages, give_up);
        return;
    }
    self->unstored_pin = request->is_internal ? 0 : self->pin.id;
    request_run(request, WORKER_STORE, store_pin, answer);
}

static void prefill(struct request *request)
{
    struct cache_pin *self = request->state;
    if (!pin_may_fit(request)) {
        pin_give_up(request);
        return;
    }
    const struct tokens *tokens = &request->prep->prompt.tokens;
    for (size_t i = 0; self->pin.published && i < tokens->n; i++)
        tokens_add(&self->published, tokens->ids[i]);
    if (self->blocked) { /* Publish before computing, so the blocked requests share the prefill. */
        publish(request);
        models_unblock(request->daemon->models, TAKE(self->blocked));
    }
    struct job_spec spec = {
        .owner = self->pin.id, .pin = true, .n_public = self->pin.published ? CHAIN_PUBLIC : 0};
    generation_prefill(request, spec, on_prefilled);
}

static int load_pin(struct request *request, struct error *error)
{
    struct cache_pin *self = request->state;
    struct store *store = request->tenant->store;
    store_begin(store, false);
    self->exists = store_load_pin(store, self->lock.name, &self->pin,
                                  request->is_internal ? &self->input : NULL);
    return store_end(store, error);
}

static void find_model(struct request *request)
{
    struct cache_pin *self = request->state;
    struct stored_pin *pin = &self->pin;
    if (!request->is_internal) {
        stored_pin_free(pin);
        pin->id = store_pin_id(self->lock.name);
        pin->name = xstrdup(self->lock.name);
        pin->published = params_bool(&request->params, "publish", false);
    } else if (self->exists) {
        request->prep->model_name = pin->model ? xstrdup(pin->model) : NULL;
        request->prep->text_size = SIZE_MAX; /* unknown, so taken to be long */
    } else {                                 /* It was unpinned while this waited. */
        request_end(request);
        return;
    }
    request_find_model(request);
}

static void on_locked(struct request *request)
{
    request_run(request, WORKER_STORE, load_pin, find_model);
}

static void lock_name(struct request *request)
{
    struct cache_pin *self = request->state;
    self->lock.is_pin = true;
    lock_acquire(request, on_locked);
}

/* A hash of the model and the input, so that pinning the same prefix again renews its pin. */
static char *default_name(const char *model, struct json_object *input)
{
    CLEANUP(freep) char *text = json_to_string(input, JSON_MINIMAL);
    struct checksum sum = checksum_extend((struct checksum){0}, model, strlen(model));
    return xasprintf("pin-%.8s", checksum_hex(checksum_extend(sum, text, strlen(text))).text);
}

static int read_input(struct request *request, struct error *error)
{
    struct cache_pin *self = request->state;
    const struct params *params = &request->params;
    int r;
    if ((r = request_charge(request, params_tree_bytes(params), error)) < 0 ||
        (r = params_json(params, INPUT_KEYS, &self->input, error)) < 0)
        return r;
    self->lock.name =
        params_string(params, "name") ?: default_name(request->prep->model_name ?: "", self->input);
    return 0;
}

static void start(struct request *request)
{
    struct cache_pin *self = request->state;
    self->ttl_ms = (int64_t)params_integer(&request->params, "ttl_ms", 0);
    self->limits.bytes = request->tenant->quota.disk_bytes;
    /* The model may be blocked by a restore that waits for this request's lock. */
    request->prep->wait.ignores_blocks = true;
    if (params_bool(&request->params, "publish", false) && !request->is_admin)
        request_fail(request, -EPERM, "only an administrator may publish a prefix");
    else
        request_run(request, WORKER_STORE, read_input, lock_name);
}

static void destroy(struct request *request)
{
    struct cache_pin *self = request->state;
    pin_revoke(request, self->unstored_pin);
    orphans_dispose(request, &self->orphans, CACHE_COMMAND_ERASE);
    lock_release(&self->lock);
    stored_pin_free(&self->pin);
    json_object_put(self->input);
    tokens_free(&self->published);
    models_unblock(request->daemon->models, self->blocked);
}

const struct operation cache_pin_op = {
    .name = "cache_pin",
    .keys = keys,
    .check = chat_params_check,
    .state_size = sizeof(struct cache_pin),
    .destroy = destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = encode_input,
    .proceed = prefill,
    .send_cancelled = request_send_finish,
    .log_failure = pin_log_failure,
};

void cache_pin_restore(struct daemon *daemon, struct tenant *tenant, const char *name,
                       struct served_model *blocked)
{
    struct request *request = request_new_internal(daemon, tenant, &cache_pin_op);
    if (!request)
        return;
    struct cache_pin *self = request->state;
    self->lock.name = xstrdup(name);
    self->blocked = models_block(blocked);
    lock_name(request);
}
