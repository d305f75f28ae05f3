/* The messages that a Modelfile puts before a request's own. */
#pragma once

#include "common/base/json.h"

/* The messages that go before a request's own. Either may be NULL. */
struct preamble {
    struct json_object *system;   /* SYSTEM, as a message */
    struct json_object *examples; /* the MESSAGE lines, as an array of messages */
};

void preamble_free(struct preamble *preamble);

/*
 * Puts copies into well-formed `messages`: the system message unless those start with their own,
 * and the examples after the leading instructions.
 */
void preamble_insert(const struct preamble *preamble, struct json_object *messages);
