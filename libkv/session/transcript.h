/*
 * A session's messages, with the token ids that its replies were generated as.
 *
 * Messages are held as the JSON text that the store has, since the json-c tree of a short message
 * takes 30 times as much memory. A message is parsed only for as long as it is used. Every message
 * in a transcript has passed message_parse.
 *
 * One thread at a time may use a transcript.
 */
#pragma once

#include "common/base/checksum.h"
#include "libkv/chat/message.h"

/* The most bytes of one message as JSON, so that the message and its ids always fit in a frame. */
enum { TRANSCRIPT_MESSAGE_MAX = 20 << 20 };

/* The heap that json-c takes for each part of a tree, apart from the bytes of strings and keys. */
enum {
    TREE_VALUE_BYTES = 80,
    TREE_MEMBER_BYTES = 96,
    TREE_ARRAY_BYTES = 304,
    TREE_MAP_BYTES = 720
};

/* The most JSON values in the messages of one prompt. */
enum { TREE_VALUES_MAX = 1 << 19 };

/* Charges memory to a quota before it is allocated. A zeroed struct allows everything. */
struct meter {
    int (*charge)(void *context, size_t n_bytes, struct error *error);
    void (*refund)(void *context, size_t n_bytes);
    void *context;
};

/* How a reply was generated. Both members are borrowed. */
struct generated {
    struct tokens ids;     /* none for a message that a client wrote */
    const char *tokenizer; /* the fingerprint of the tokenizer that the ids belong to */
};

struct transcript_entry {
    size_t offset; /* in `records`, of the text and a NUL, then any ids and their tokenizer */
    uint32_t size, n_ids;
    uint32_t tree_bytes; /* the memory that parsing the text takes */
    uint32_t n_values : 29;
    enum role role : 3;
};

/* A zeroed struct is empty. */
struct transcript {
    struct meter meter;
    struct buf records;
    struct transcript_entry *entries; /* of the messages from n_unloaded on */
    size_t capacity;
    size_t n_messages;
    size_t n_stored; /* leading messages that are in the store exactly as they are here */
    size_t n_bytes;  /* of text and ids */
    size_t charged_bytes;

    /* What is still known of the leading messages that transcript_unload has freed. */
    size_t n_unloaded;
    int n_unloaded_turns;
    enum role last_unloaded_role;
};

void transcript_free(struct transcript *transcript);

/* Appends a message that was read from the store. Gives -EINVAL if the text is not a message. */
int transcript_add_text(struct transcript *transcript, const char *text, size_t size,
                        struct generated generated, struct error *error);

/* Appends a copy of a message. */
int transcript_add(struct transcript *transcript, const struct message *message,
                   struct generated generated, struct error *error);

/*
 * Appends copies of a client's messages, each within TRANSCRIPT_MESSAGE_MAX. `generated` has an
 * item for each, or is NULL.
 */
int transcript_extend(struct transcript *transcript, const struct messages *messages,
                      const struct generated *generated, struct error *error);

/* As transcript_extend, but a leading system message replaces the transcript's, or goes first. */
int transcript_start_turn(struct transcript *transcript, const struct messages *messages,
                          struct error *error);

/* A turn starts at each user message that does not follow another. */
int transcript_turns(const struct transcript *transcript);
int transcript_rewind(struct transcript *transcript, int n_turns, struct error *error);

/* Frees the messages that are in the store. The transcript can still be appended to and saved. */
void transcript_unload(struct transcript *transcript);

static inline const struct transcript_entry *transcript_entry(const struct transcript *transcript,
                                                              size_t index)
{
    return &transcript->entries[index - transcript->n_unloaded];
}

/* The results are valid until the transcript changes. */
const char *transcript_text(const struct transcript *transcript, size_t index);
struct generated transcript_generated(const struct transcript *transcript, size_t index);

/* Some of a transcript's messages, parsed, and charged to its meter. A zeroed struct is empty. */
struct excerpt {
    struct messages messages;
    const struct meter *meter;
    size_t charged_bytes;
};

/* Parses the transcript's message `index`, and appends it to the excerpt. */
int excerpt_add(struct excerpt *excerpt, const struct transcript *transcript, size_t index,
                struct error *error);
void excerpt_free(struct excerpt *excerpt);
