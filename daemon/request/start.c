#include "daemon/request/start.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "daemon/request/generation.h"
#include "daemon/request/table.h"

/* `fields` has the members that differ between clients' requests and internal ones. */
static struct request *request_new(const struct request *fields)
{
    struct request *request = xmemdup(fields, sizeof *fields);
    const struct operation *op = request->op;
    request->arrival_ns = clock_ns();
    request->state = op->state_size ? xcalloc(1, op->state_size) : NULL;
    list_init(&request->link);
    list_init(&request->attachments);
    requests_add(request->daemon->requests, request);
    if (op->need != NEED_NOTHING)
        preparation_attach(request);
    if (op->need == NEED_WEIGHTS)
        generation_attach(request);
    daemon_note_activity(request->daemon);
    return request;
}

struct request *request_new_internal(struct daemon *daemon, struct tenant *tenant,
                                     const struct operation *op)
{
    if (!requests_admit_internal(daemon))
        return NULL;
    return request_new(
        &(struct request){.daemon = daemon, .tenant = tenant, .op = op, .is_internal = true});
}

int request_start(struct connection *connection, uint64_t id, const struct operation *op,
                  struct input_frame *input, struct params *params, struct error *error)
{
    int r = requests_admit(connection, op, input_frame_memory(input), error);
    if (r < 0)
        return r;
    connection->tenant->held_bytes += input_frame_memory(input);
    struct request *request = request_new(&(struct request){
        .daemon = connection->daemon,
        .tenant = connection->tenant,
        .connection = connection,
        .id = id,
        .is_admin = connection->is_admin,
        .op = op,
        .input = *input,
        .params = *params,
    });
    *input = (struct input_frame){0};
    *params = (struct params){0};
    list_insert_before(&connection->requests, &request->link);
    (op->start ?: request_find_model)(request);
    return 0;
}
