/* Sending a session to a client: its summary, and its messages. */
#pragma once

#include "daemon/sessions/session_op.h"

void session_write_summary(struct writer *writer, const struct session *session);

/* Starts a `done` event with the summary of the request's session. */
void session_begin_answer(struct request *request, struct writer *done);

/* A last step: answers with the summary alone. */
void session_answer(struct request *request);

/* Ends a step. Sends the loaded transcript as `data` events, each made once the client has read the
 * one before. `with_ids` adds the token ids of the replies. */
void session_send_messages(struct request *request, bool with_ids, request_step *next);
