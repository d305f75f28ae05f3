/* `generate` under a cache key. Whatever goes wrong with the store, the reply is still given. */
#include "daemon/generate.h"
#include "daemon/session/classes.h"
#include "daemon/session/visit.h"
#include "session/recall.h"

struct keyed {
    struct visit visit; /* to no session; it has the orphans */
    int64_t owner;
    size_t n_messages;
    struct recall recall;
};

static int load(struct request *request, struct error *error)
{
    struct keyed *keyed = request->own;
    struct store *store = request->tenant->store;
    if (store_exists(store)) {
        store_begin(store, false);
        recall_load(store, keyed->owner, &keyed->recall);
        store_end(store, error);
    }
    return 0;
}

static void start(struct request *request)
{
    struct keyed *keyed = request->own;
    const msgpack_object *messages = request->params.values[PARAM_MESSAGES];
    CLEANUP(freep) char *key = params_string(&request->params, PARAM_CACHE_KEY);
    keyed->owner = recall_owner(key);
    keyed->n_messages = messages ? messages->via.array.size : 0;
    keyed->visit.limits.bytes = request->tenant->quota.disk_bytes;
    request_run(request, LANE_STORE, load, request_find_model);
}

static int prepare(struct request *request, struct error *error)
{
    return generate_prepare(request, &((struct keyed *)request->own)->recall, error);
}

static int keep(struct request *request, struct error *error)
{
    struct keyed *keyed = request->own;
    struct store *store = request->tenant->store;
    const struct generation *generation = &request->generation;
    CLEANUP(json_object_putp) struct json_object *message = generate_message(request);
    store_begin(store, true);
    store_check_room(store, &keyed->visit.limits, false, 0);
    recall_hold(store, keyed->owner, &generation->result.keys, &keyed->visit.orphans);
    if (keyed->n_messages > 0)
        recall_add(store, keyed->owner, request->served->model, keyed->n_messages, message,
                   &generation->tokens);
    if (visit_end_storing(request, error) < 0)
        request_warn(request, "the conversation is not held: %s", error->message);
    return 0;
}

/* Pages that the key no longer holds stay cached, since several conversations may share one. */
static void answer(struct request *request)
{
    visit_let_go(request, ERRAND_RELEASE);
    generate_answer(request, NULL);
}

static void conclude(struct request *request)
{
    const struct job_result *result = &request->generation.result;
    request->committed = true;
    if (finish_is_complete(result->finish) && result->keys.n > 0)
        request_run(request, LANE_STORE, keep, answer);
    else
        answer(request);
}

static void proceed(struct request *request)
{
    struct keyed *keyed = request->own;
    recall_free(&keyed->recall);
    generate_submit(request, (struct job_spec){.owner = keyed->owner}, conclude);
}

static void destroy(struct request *request)
{
    recall_free(&((struct keyed *)request->own)->recall);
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
