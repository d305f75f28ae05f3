/* `generate` under a cache key. Whatever goes wrong with the store, the reply is still given. */
#include "common/base/clock.h"
#include "daemon/expiry/expiry.h"
#include "daemon/ops/classes.h"
#include "daemon/ops/generate.h"
#include "daemon/sessions/session_op.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct keyed {
    struct visit visit; /* to no session; it has the orphans */
    char *name;
    int64_t owner, ttl_ms;
    bool in_memory;
    size_t n_messages;
    struct reply_cache reply_cache; /* Once the prompt is made, only the replies that are in it. */
    struct cached_reply reply;
    int64_t used_ms;
};

static int load(struct request *request, struct error *error)
{
    struct keyed *keyed = request->own;
    struct store *store = request->tenant->store;
    if (store_exists(store)) {
        store_begin(store, false);
        stored_keys_load(store, keyed->owner, retention_cutoff_ms(keyed->ttl_ms),
                         &keyed->reply_cache);
        store_end(store, error);
    }
    return 0;
}

/* A conversation may change its retention from one turn to the next. */
static void add_replies_in_memory(struct request *request)
{
    struct keyed *keyed = request->own;
    memory_keys_load(&request->tenant->memory_keys, keyed->name, &keyed->reply_cache);
    request_find_model(request);
}

static void start(struct request *request)
{
    struct keyed *keyed = request->own;
    const msgpack_object *messages = request->params.values[PARAM_MESSAGES];
    keyed->name = params_string(&request->params, PARAM_CACHE_KEY);
    keyed->owner = reply_cache_owner(keyed->name);
    keyed->ttl_ms = request->server->options->kv_ttl_ms;
    keyed->in_memory = params_in_memory(&request->params);
    keyed->n_messages = messages ? messages->via.array.size : 0;
    keyed->visit.limits.bytes = request->tenant->quota.disk_bytes;
    request_run(request, LANE_STORE, load, add_replies_in_memory);
}

static int prepare(struct request *request, struct error *error)
{
    return generate_prepare(request, &((struct keyed *)request->own)->reply_cache, error);
}

static struct key_turn turn_of(const struct keyed *keyed)
{
    return (struct key_turn){keyed->name, keyed->used_ms, &keyed->reply_cache,
                             keyed->n_messages > 0 ? &keyed->reply : NULL};
}

static int describe_reply(struct request *request, struct error *error)
{
    struct keyed *keyed = request->own;
    CLEANUP(message_free) struct message message = reply_text_to_message(&request->generation.text);
    keyed->reply = cached_reply_of(request->served->model, keyed->n_messages, &message,
                                   &request->generation.tokens);
    keyed->reply.used_ms = keyed->used_ms = clock_unix_ms();
    return 0;
}

static int keep_in_store(struct request *request, struct error *error)
{
    struct keyed *keyed = request->own;
    struct store *store = request->tenant->store;
    describe_reply(request, error);
    struct key_turn turn = turn_of(keyed);
    store_begin(store, true);
    store_check_room(store, &keyed->visit.limits, false, 0);
    stored_keys_record(store, &turn, retention_slack_ms(keyed->ttl_ms),
                       &request->generation.result.keys, &keyed->visit.orphans);
    if (visit_end_storing(request, error) < 0)
        request_warn(request, "the conversation is not held: %s", error->message);
    return 0;
}

/* Pages that the key no longer holds stay cached, since several conversations may share one. */
static void answer_kept(struct request *request)
{
    struct keyed *keyed = request->own;
    struct key_turn turn = turn_of(keyed);
    if (keyed->in_memory)
        memory_keys_record(&request->tenant->memory_keys, &turn);
    expiry_note_key(request->server, request->tenant, keyed->used_ms);
    visit_let_go(request, CACHE_COMMAND_RELEASE);
    generate_answer(request, NULL);
}

static void conclude(struct request *request)
{
    const struct job_result *result = &request->generation.result;
    request->committed = true;
    if (!finish_is_complete(result->finish) || result->keys.n == 0)
        generate_answer(request, NULL);
    else if (((struct keyed *)request->own)->in_memory)
        request_run(request, LANE_SHORT_TEXT, describe_reply, answer_kept);
    else
        request_run(request, LANE_STORE, keep_in_store, answer_kept);
}

static void proceed(struct request *request)
{
    struct keyed *keyed = request->own;
    reply_cache_keep_applied(&keyed->reply_cache);
    generate_submit(request, (struct job_spec){.owner = keyed->owner, .is_cache_key = true},
                    conclude);
}

static void destroy(struct request *request)
{
    struct keyed *keyed = request->own;
    reply_cache_free(&keyed->reply_cache);
    cached_reply_free(&keyed->reply);
    free(keyed->name);
    visit_destroy(request);
}

const struct request_class keyed_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cut_short = generate_send_cut_short,
    .start = start,
    .own_size = sizeof(struct keyed),
    .destroy = destroy,
};
