/*
 * A conversation's messages, with the ids that its replies were generated as.
 *
 * Messages are held as JSON text, since a json-c tree takes 30 times as much for a short one. A
 * tree is parsed only for as long as it is used.
 */
#pragma once

#include "common/base/buf.h"
#include "common/base/checksum.h"
#include "common/base/json.h"

/* Of a message as JSON; so that it, with its ids, always fits a frame. */
enum { TRANSCRIPT_MESSAGE_MAX = 20 << 20 };

/* The heap that json-c takes for each part of a tree, apart from the bytes of strings and keys. */
enum {
    TREE_VALUE_BYTES = 80,
    TREE_MEMBER_BYTES = 96,
    TREE_ARRAY_BYTES = 304,
    TREE_MAP_BYTES = 720
};

/* The most values in the messages of one prompt. */
enum { TREE_VALUES_MAX = 1 << 19 };

/* Accounts for memory before it is allocated. A zeroed struct allows everything. */
struct meter {
    int (*charge)(void *context, size_t n_bytes, struct error *error);
    void (*refund)(void *context, size_t n_bytes);
    void *context;
};

/* Both members are borrowed. */
struct generated {
    struct tokens ids;     /* none for a message that was given */
    const char *tokenizer; /* the fingerprint that the ids are good for */
};

enum speaker { SPEAKER_OTHER, SPEAKER_INSTRUCTIONS, SPEAKER_USER, SPEAKER_ASSISTANT };

struct transcript_entry {
    size_t offset; /* in `records`: the text and a NUL, then any ids and their tokenizer */
    uint32_t size, n_ids;
    uint32_t tree_bytes;
    uint32_t n_values : 30, speaker : 2;
};

/* A zeroed struct is empty. */
struct transcript {
    struct meter meter;
    struct buf records;
    struct transcript_entry *entries; /* of the messages from n_shed on */
    size_t capacity;
    size_t n_messages;
    size_t n_stored; /* leading messages that are in the store as they are here */
    size_t n_shed;   /* leading messages that are no longer in memory */
    int n_shed_turns;
    enum speaker last_shed_speaker;
    size_t n_bytes; /* of text and ids */
    size_t charged_bytes;
};

/* An array of messages, which is charged to the transcript's meter. */
struct tree {
    struct json_object *json;
    const struct meter *meter;
    size_t charged_bytes;
};

void transcript_init(struct transcript *transcript);
void transcript_free(struct transcript *transcript);

/* These copy one message. The first fails with -EINVAL if the text is not JSON. */
int transcript_add_text(struct transcript *transcript, const char *text, size_t size,
                        struct generated generated, struct error *error);
int transcript_add(struct transcript *transcript, struct json_object *message,
                   struct generated generated, struct error *error);

/* Checks and appends messages. `generated` has an item for each, or is NULL. */
int transcript_extend_with(struct transcript *transcript, struct json_object *messages,
                           const struct generated *generated, struct error *error);
int transcript_extend(struct transcript *transcript, struct json_object *messages,
                      struct error *error);

/* The same, but that a first system message becomes the conversation's, in place of any other. */
int transcript_start_turn(struct transcript *transcript, struct json_object *messages,
                          struct error *error);

/* A turn starts where the user starts to speak. */
int transcript_turns(const struct transcript *transcript);
int transcript_rewind(struct transcript *transcript, int n_turns, struct error *error);

/* Frees the messages that are in the store. The rest can still be added to and saved. */
void transcript_shed(struct transcript *transcript);

static inline const struct transcript_entry *transcript_entry(const struct transcript *transcript,
                                                              size_t index)
{
    return &transcript->entries[index - transcript->n_shed];
}

/* Valid until the transcript changes. */
const char *transcript_text(const struct transcript *transcript, size_t index);
struct generated transcript_generated(const struct transcript *transcript, size_t index);

/* Appends a message to the array `tree`, which may start zeroed. */
int transcript_parse(const struct transcript *transcript, size_t index, struct tree *tree,
                     struct error *error);
void tree_free(struct tree *tree);

/* Valid until the message changes. */
const char *transcript_text_of(struct json_object *message, size_t *size);
