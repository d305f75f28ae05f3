/*
 * A chat message: the one form in which the daemon's code sees messages.
 *
 * A message is checked once, by message_parse, where it enters from a request, a Modelfile or the
 * store. Code that is given a `struct message` never checks it again.
 *
 * The typed fields point into the JSON object that the message came as. That object is kept because
 * templates and stored transcripts must see unknown keys, nulls and the order of keys as the client
 * sent them. So the fields are read-only, and the setters below change both.
 *
 * json-c's reference counts are not atomic: messages that share JSON must stay on one thread.
 */
#pragma once

#include "common/base/json.h"

enum role { ROLE_SYSTEM, ROLE_DEVELOPER, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, ROLE_IPYTHON };

/* Instructions are what truncation never cuts, and what a template must not drop. */
static inline bool role_is_instruction(enum role role)
{
    return role == ROLE_SYSTEM || role == ROLE_DEVELOPER;
}

/* Llama 3 calls a tool's result "ipython". */
static inline bool role_is_tool_result(enum role role)
{
    return role == ROLE_TOOL || role == ROLE_IPYTHON;
}

/* Borrowed UTF-8, which may hold NULs. `bytes` is never NULL. */
struct text_view {
    const char *bytes;
    size_t size;
};

/* A call in OpenAI's shape. A missing id or name is "". */
struct tool_call {
    const char *id, *name;
    struct json_object *arguments; /* an object, JSON text in a string, or NULL; not checked */
};

struct message {
    enum role role;
    enum { CONTENT_NONE, CONTENT_STRING, CONTENT_PARTS } content_kind;
    struct text_view content;      /* empty unless CONTENT_STRING */
    size_t n_parts;                /* see message_text */
    size_t n_calls;                /* see message_call */
    struct json_object *reasoning; /* under any of its usual keys, and of any type; or NULL */
    const char *tool_call_id;      /* the call that a result answers, or NULL */

    /* Borrowed: the ids that a reply was generated as, without its end token. See splice.h. */
    struct tokens ids;

    struct json_object *json; /* owned; for rendering and storing the message whole */
};

/* Takes a reference to `json`. An error names the message as messages[index], and the cause. */
int message_parse(struct json_object *json, size_t index, struct message *out, struct error *error);

/* Takes over JSON that message_parse has accepted before, as when a transcript is read back. */
struct message message_adopt(struct json_object *json);

struct message message_new(enum role role, const struct buf *content);
void message_free(struct message *message);

/*
 * Three kinds of copy, from the cheapest. A reference must not be changed. A shallow copy shares
 * its parts and calls, which may be replaced but not edited. A deep copy shares nothing.
 */
struct message message_ref(const struct message *message);
struct message message_copy(const struct message *message);
struct message message_copy_deep(const struct message *message);

/* The texts of a message are its parts' or, if it has no parts, its content alone. */
static inline size_t message_n_texts(const struct message *message)
{
    return MAX(message->n_parts, 1);
}

/* Empty for a part without text. */
struct text_view message_text(const struct message *message, size_t index);

/* Edits one text in place. */
void message_set_text(struct message *message, size_t index, const struct buf *text);

void message_set_role(struct message *message, enum role role);
void message_set_reasoning(struct message *message, const struct buf *text);
void message_set_tool_call_id(struct message *message, const char *id);

/* These replace the content: with a string, or with an array of one part. */
void message_set_content(struct message *message, const struct buf *text);
void message_set_one_part(struct message *message, const struct buf *text);

/* Replaces the parts with a list that has a new text part at `index`. */
void message_insert_part(struct message *message, size_t index, const struct buf *text);

/* Replaces the parts with one string of their texts, a line each, if every part has a text. */
void message_join_parts(struct message *message);

struct tool_call message_call(const struct message *message, size_t index);

/* Appends a call, and takes over its arguments. */
void message_add_call(struct message *message, struct tool_call call);

/* Replaces the calls with references to `n` calls of `from`. With none, the key is removed. */
void message_set_calls(struct message *message, const struct message *from, size_t first, size_t n);

/* These edit one call in place, and take over `arguments`. */
void message_set_call_id(struct message *message, size_t index, const char *id);
void message_set_call_arguments(struct message *message, size_t index,
                                struct json_object *arguments);

/* Also makes the call's `function` exactly {name, arguments}, since templates print it whole. */
void message_normalize_call(struct message *message, size_t index, struct json_object *arguments);

/* The calls as JSON text, or NULL if there are none. The caller frees the text. */
char *message_calls_to_string(const struct message *message);

/* A list that owns its messages. A zeroed struct is empty. */
struct messages {
    struct message *items;
    size_t n, capacity;
};

/* Appends each item of a JSON array, which must not be empty. The caller frees `out` regardless. */
int messages_parse(struct json_object *array, struct messages *out, struct error *error);
void messages_free(struct messages *messages);

/* These take over `message`. */
void messages_add(struct messages *messages, struct message message);
void messages_insert(struct messages *messages, size_t index, struct message message);

/* Fails unless `array` is an array of objects. `name` stands for the array in the error. */
int check_object_array(struct json_object *array, const char *name, struct error *error);
