/* The `generate` operation: from its keys to a job, and from the job's result to `done`. */
#pragma once

#include "daemon/request/request.h"
#include "libkv/session/reply_cache.h"

extern const struct request_class generate_class;

/* The parts that a session's turn and a keyed request share. */

/* With no prompt of any kind. */
struct input generate_limits(const struct request *request);

/* A class's `prepare`: the prompt and the reply. `recall` may be NULL. */
int generate_prepare(struct request *request, const struct reply_cache *reply_cache,
                     struct error *error);

/* Only the reply, for a prompt that is prepared. */
int generate_prepare_reply(struct request *request, struct json_object *tools, struct error *error);

/* `spec` has what the request's keys do not decide. */
void generate_submit(struct request *request, struct job_spec spec, request_step *next);

/* `session` may be NULL. */
void generate_answer(struct request *request, const char *session);
void generate_send_cut_short(struct request *request, enum finish finish);
