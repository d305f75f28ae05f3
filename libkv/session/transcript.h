/* A conversation's messages, with the ids that its replies were generated as. */
#pragma once

#include "base/buf.h"
#include "base/checksum.h"
#include "base/json.h"

/* Of a message as JSON; so that it, with its ids, always fits a frame. */
enum { TRANSCRIPT_MESSAGE_MAX = 20 << 20 };

struct generated {
    struct tokens ids;              /* none for a message that was given */
    struct checksum_text tokenizer; /* the fingerprint that they are good for */
};

struct transcript {
    struct json_object *messages;
    struct generated *generated; /* one for each message */
    size_t capacity;
    size_t n_stored; /* leading messages that are in the store as they are here */
    size_t n_bytes;  /* roughly */
};

void transcript_init(struct transcript *transcript);
void transcript_free(struct transcript *transcript);

/* Takes over the message and the ids. `size` is that of its JSON. */
void transcript_add(struct transcript *transcript, struct json_object *message, size_t size,
                    struct generated generated);

/* Checks and appends messages, which it shares. */
int transcript_extend(struct transcript *transcript, struct json_object *messages,
                      struct error *error);

/* The same, but that a first system message becomes the conversation's, in place of any other. */
int transcript_start_turn(struct transcript *transcript, struct json_object *messages,
                          struct error *error);

/* A turn starts where the user starts to speak. */
int transcript_turns(const struct transcript *transcript);
int transcript_rewind(struct transcript *transcript, int n_turns, struct error *error);

/* Valid until the message changes. */
const char *transcript_text_of(struct json_object *message, size_t *size);
