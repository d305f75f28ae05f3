/* The messages that an Ollama Modelfile puts before a request's own. */
#pragma once

#include "libkv/chat/message.h"

/* A zeroed struct adds nothing. */
struct preamble {
    struct messages system;   /* the SYSTEM line, if there is one */
    struct messages examples; /* the MESSAGE lines */
};

void preamble_free(struct preamble *preamble);

/*
 * Inserts the system message, unless `messages` start with instructions of their own, and the
 * examples after the leading instructions. Any number of threads may share one preamble.
 */
void preamble_insert(const struct preamble *preamble, struct messages *messages);
