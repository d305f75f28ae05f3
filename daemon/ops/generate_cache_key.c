/*
 * `generate` with `cache_key`: a conversation that the client resends whole. The key holds the
 * conversation's pages, and caches the token ids of its replies, so that a reply that would
 * tokenize differently still hits the prefix cache. Whatever goes wrong with the store, the reply
 * is given.
 */
#include "common/base/clock.h"
#include "daemon/expiry/expiry.h"
#include "daemon/ops/generate.h"
#include "daemon/sessions/orphans.h"
#include "libkv/cache/retention.h"
#include "libkv/session/stored_keys.h"

struct keyed_turn {
    char *name;
    int64_t owner, ttl_ms;
    bool in_memory;
    struct store_limits limits;
    size_t n_messages;
    struct reply_cache reply_cache; /* trimmed, by `prepare`, to the replies in the prompt */
    struct cached_reply reply;
    int64_t used_ms;
    struct orphans orphans;
};

static int load(struct request *request, struct error *error)
{
    struct keyed_turn *keyed = request->state;
    struct store *store = request->tenant->store;
    if (store_exists(store)) {
        store_begin(store, false);
        stored_keys_load(store, keyed->owner, retention_cutoff_ms(keyed->ttl_ms),
                         &keyed->reply_cache);
        store_end(store, error);
    }
    return 0;
}

/* A conversation may change its retention between turns, so read memory as well as the store. */
static void add_replies_in_memory(struct request *request)
{
    struct keyed_turn *keyed = request->state;
    memory_keys_load(&request->tenant->memory_keys, keyed->name, &keyed->reply_cache);
    request_find_model(request);
}

static void start(struct request *request)
{
    struct keyed_turn *keyed = request->state;
    const msgpack_object *messages = params_get(&request->params, "messages");
    keyed->name = params_string(&request->params, "cache_key");
    keyed->owner = reply_cache_owner(keyed->name);
    keyed->ttl_ms = request->daemon->options->kv_ttl_ms;
    keyed->in_memory = generate_is_in_memory(request);
    keyed->n_messages = messages ? messages->via.array.size : 0;
    keyed->limits.bytes = request->tenant->quota.disk_bytes;
    request_run(request, WORKER_STORE, load, add_replies_in_memory);
}

static int prepare(struct request *request, struct error *error)
{
    return generate_prepare(request, &((struct keyed_turn *)request->state)->reply_cache, error);
}

static struct key_turn turn_of(const struct keyed_turn *keyed)
{
    return (struct key_turn){keyed->name, keyed->used_ms, &keyed->reply_cache,
                             keyed->n_messages > 0 ? &keyed->reply : NULL};
}

static int describe_reply(struct request *request, struct error *error)
{
    struct keyed_turn *keyed = request->state;
    CLEANUP(message_free)
    struct message message = reply_text_to_message(&request->generation->text);
    keyed->reply = cached_reply_of(request_chat_model(request), keyed->n_messages, &message,
                                   &request->generation->tokens);
    keyed->reply.used_ms = keyed->used_ms = clock_unix_ms();
    return 0;
}

static int keep_in_store(struct request *request, struct error *error)
{
    struct keyed_turn *keyed = request->state;
    struct store *store = request->tenant->store;
    describe_reply(request, error);
    struct key_turn turn = turn_of(keyed);
    store_begin(store, true);
    store_check_room(store, &keyed->limits, false, 0);
    stored_keys_record(store, &turn, retention_slack_ms(keyed->ttl_ms),
                       &request->generation->result.keys, &keyed->orphans.keys);
    if (orphans_commit(request, &keyed->orphans, error) < 0)
        request_warn(request, "the conversation is not held: %s", error->message);
    return 0;
}

/* Pages that the key no longer holds stay cached, since several conversations may share a key. */
static void answer_kept(struct request *request)
{
    struct keyed_turn *keyed = request->state;
    struct key_turn turn = turn_of(keyed);
    if (keyed->in_memory)
        memory_keys_record(&request->tenant->memory_keys, &turn);
    expiry_note_key(request->daemon, request->tenant, keyed->used_ms);
    orphans_dispose(request, &keyed->orphans, CACHE_COMMAND_RELEASE);
    generate_answer(request, NULL);
}

static void on_generated(struct request *request)
{
    const struct job_result *result = &request->generation->result;
    request->committed = true;
    if (!finish_is_complete(result->finish) || result->keys.n == 0)
        generate_answer(request, NULL);
    else if (((struct keyed_turn *)request->state)->in_memory)
        request_run(request, WORKER_SHORT_TEXT, describe_reply, answer_kept);
    else
        request_run(request, WORKER_STORE, keep_in_store, answer_kept);
}

static void proceed(struct request *request)
{
    struct keyed_turn *keyed = request->state;
    reply_cache_keep_applied(&keyed->reply_cache);
    generate_submit(request, (struct job_spec){.owner = keyed->owner, .is_cache_key = true},
                    on_generated);
}

static void destroy(struct request *request)
{
    struct keyed_turn *keyed = request->state;
    reply_cache_free(&keyed->reply_cache);
    cached_reply_free(&keyed->reply);
    free(keyed->name);
    orphans_dispose(request, &keyed->orphans, CACHE_COMMAND_ERASE);
}

const struct operation generate_cache_key_op = {
    .name = "generate",
    .variant_of = &generate_op,
    .selected_by = NAMES("cache_key"),
    .state_size = sizeof(struct keyed_turn),
    .destroy = destroy,
    .start = start,
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cancelled = generate_send_cancelled,
};
