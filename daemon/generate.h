/* The `generate` operation: from its keys to a job, and from the job's result to `done`. */
#pragma once

#include "daemon/request.h"

extern const struct request_class generate_class;

/* The parts that a session's turn shares. */

/* With no prompt of any kind. */
struct input generate_limits(const struct request *request);

/* `spec` has what the request's keys do not decide. */
void generate_submit(struct request *request, struct job_spec spec, request_step *next);

/* `session` may be NULL. */
void generate_answer(struct request *request, const char *session);
void generate_send_cut_short(struct request *request, enum finish finish);
