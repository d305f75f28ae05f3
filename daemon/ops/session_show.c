/* `session_show`: a session's messages and summary. It takes no lock, so no turn delays it. */
#include "daemon/sessions/session_events.h"

static const struct param keys[] = {
    SESSION_KEYS,
    {0},
};

static void send_messages(struct request *request)
{
    session_send_messages(request, false, session_answer);
}

static void start(struct request *request)
{
    session_op_open(request, SESSION_READ, send_messages);
}

const struct operation session_show_op = {
    .name = "session_show",
    .keys = keys,
    .check = session_params_check,
    .state_size = sizeof(struct session_op),
    .destroy = session_op_destroy,
    .start = start,
};
