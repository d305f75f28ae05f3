/* `cancel`, `pause` and `resume`, which act on another request of the same connection. */
#include "daemon/request/backpressure.h"
#include "daemon/request/table.h"

static const struct param keys[] = {
    {"target", PARAM_UINT64, .one_of = true},
    {0},
};

/* A target that has just ended is no error, so the answer only says whether it was found. */
static struct request *find_target(struct connection *connection, const struct params *params,
                                   struct writer *done)
{
    struct request *target = request_by_id(connection, params_integer(params, "target", 0));
    writer_bool(done, "found", target != NULL);
    return target;
}

static int cancel_target(struct connection *connection, const struct params *params,
                         struct writer *done, struct error *error)
{
    struct request *target = find_target(connection, params, done);
    if (target)
        request_cancel(target, FINISH_CANCELLED);
    return 0;
}

static void set_paused(struct request *target, bool paused)
{
    if (target) {
        target->paused = paused;
        request_update_pause(target);
    }
}

static int pause_target(struct connection *connection, const struct params *params,
                        struct writer *done, struct error *error)
{
    set_paused(find_target(connection, params, done), true);
    return 0;
}

static int resume_target(struct connection *connection, const struct params *params,
                         struct writer *done, struct error *error)
{
    set_paused(find_target(connection, params, done), false);
    return 0;
}

const struct operation cancel_op = {"cancel", keys, .answer_now = cancel_target};
const struct operation pause_op = {"pause", keys, .answer_now = pause_target};
const struct operation resume_op = {"resume", keys, .answer_now = resume_target};
