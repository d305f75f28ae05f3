/* The parts of `generate` that its variants, in a session and under a cache key, build on. */
#pragma once

#include "daemon/request/generation.h"
#include "libkv/session/reply_cache.h"

extern const struct operation generate_op;

/* Whether the request must leave nothing on disk. */
bool generate_is_in_memory(const struct request *request);

/* An input with the request's limits on length, and no prompt yet. */
struct input generate_limits(const struct request *request);

/* For `prepare`: makes the prompt and the reply parser. `reply_cache` may be NULL. */
int generate_prepare(struct request *request, const struct reply_cache *reply_cache,
                     struct error *error);

/* For `prepare`: makes the reply parser, with its stops and output constraints, for a prompt that
 * has been made with `tools`. */
int generate_prepare_reply(struct request *request, struct json_object *tools, struct error *error);

/* Ends a step. `spec` has the members that the request's keys do not decide. */
void generate_submit(struct request *request, struct job_spec spec, request_step *next);

/* Sends `done` and ends the request. `session` may be NULL. */
void generate_answer(struct request *request, const char *session);

void generate_send_cancelled(struct request *request, enum finish finish);
