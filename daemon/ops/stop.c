/* `stop`: drains the daemon, as SIGTERM does. */
#include <errno.h>

#include "daemon/request/operation.h"

static int stop(struct connection *connection, const struct params *params, struct writer *done,
                struct error *error)
{
    if (!connection->is_admin)
        return error_set(error, EPERM, "only an administrator may stop a shared daemon");
    daemon_drain(connection->daemon, "a client asked it to");
    return 0;
}

const struct operation stop_op = {"stop", .answer_now = stop};
