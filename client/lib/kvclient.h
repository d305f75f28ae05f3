/*
 * libkvclient, the C client of kvserved. See libkvclient(3), and kvserved-protocol(7) for the keys.
 *
 * Functions that return int return a negative errno on failure, and kvc_error then has a message.
 * The library has no globals or threads, prints nothing, never exits and never raises SIGPIPE. An
 * object may be used by one thread at a time. Functions that free accept NULL.
 */
#ifndef KVCLIENT_H
#define KVCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kvc_client kvc_client;
typedef struct kvc_request kvc_request;
typedef struct kvc_event kvc_event;
typedef struct kvc_value kvc_value;

/* Connections */

/* Returns NULL if memory runs out. */
kvc_client *kvc_new(void);

/* Closes the connection, which cancels whatever is in flight. */
void kvc_free(kvc_client *client);

/*
 * Connects, and waits for the answer to `hello`. For a NULL path it uses $KVSERVED_SOCKET, or else
 * the user's own socket, or else the system's socket for that user, or else the shared one. It
 * starts no daemon, though systemd may. It may be called again after a failure.
 */
int kvc_connect(kvc_client *client, const char *path);

/*
 * Sets a liveness timeout. If the daemon does not respond for `timeout_ms` while a connection or a
 * request is waiting, calls return -ETIMEDOUT until the next kvc_connect. A daemon that is only
 * busy still answers pings, and does not time out. 0, the default, is no limit.
 */
void kvc_set_timeout(kvc_client *client, int timeout_ms);

/* The daemon's answer to `hello`: its version, features and limits. NULL before a connection. */
const kvc_value *kvc_greeting(const kvc_client *client);

/* The message of the last call that failed. */
const char *kvc_error(const kvc_client *client);

/* Requests */

/*
 * A request is a map, written value by value. `key` names a value in a map, and is NULL in an
 * array. Strings are UTF-8. Misuse, a lack of memory or a NULL request is reported when the request
 * is sent.
 */
kvc_request *kvc_request_new(const char *op);
void kvc_request_free(kvc_request *request);

void kvc_request_add_null(kvc_request *request, const char *key);
void kvc_request_add_bool(kvc_request *request, const char *key, bool value);
void kvc_request_add_int(kvc_request *request, const char *key, int64_t value);
void kvc_request_add_double(kvc_request *request, const char *key, double value);
void kvc_request_add_string(kvc_request *request, const char *key, const char *value);
void kvc_request_add_text(kvc_request *request, const char *key, const char *text, size_t size);
void kvc_request_add_bytes(kvc_request *request, const char *key, const void *bytes, size_t size);
void kvc_request_begin_map(kvc_request *request, const char *key);
void kvc_request_begin_array(kvc_request *request, const char *key);
void kvc_request_end(kvc_request *request);

/* Adds {role, content} to the array that is open. */
void kvc_request_add_message(kvc_request *request, const char *role, const char *content,
                             size_t size);

/* Adds a deep copy of a value from an event. */
void kvc_request_add_value(kvc_request *request, const char *key, const kvc_value *value);

/* Names the request's session or, for NULL, asks for the one that was last used. */
void kvc_request_add_session(kvc_request *request, const char *name);

/* Tools. A request that has `tool_choice` gets its calls as `tool_calls`. */

/*
 * Adds a function to the open `tools` array. `parameters_json` is a JSON Schema. It and
 * `description` may be NULL.
 */
void kvc_request_add_tool(kvc_request *request, const char *name, const char *description,
                          const char *parameters_json);

/* These add to the open `messages` array: a reply with its tool calls, and one call's result. */
void kvc_request_add_reply(kvc_request *request, const kvc_event *done);
void kvc_request_add_tool_result(kvc_request *request, const char *call_id, const char *content,
                                 size_t size);

/* Non-blocking calls */

/* Queues a copy of the request, and returns its id, which is positive. */
int64_t kvc_send(kvc_client *client, kvc_request *request);

/*
 * Queues a copy of `data`, made by kvc_request_new("data"), for the request `id`. While 1 MiB is
 * still unsent it queues nothing and gives -EAGAIN: poll, process, and try again.
 */
int kvc_send_data(kvc_client *client, int64_t id, kvc_request *data);

/* Poll this descriptor for these events (POLLIN, and POLLOUT while output is queued). */
int kvc_fd(const kvc_client *client);
short kvc_poll_events(const kvc_client *client);

/* Under kvc_set_timeout, call kvc_process within this many milliseconds; -1 is no limit. */
int kvc_poll_timeout(const kvc_client *client);

/* Does whatever I/O will not block. Then call kvc_next_event until it returns 0. */
int kvc_process(kvc_client *client);

/*
 * Returns 1 with an event, which the caller frees, or 0 if none is queued. A connection error is
 * returned only after the last queued event.
 */
int kvc_next_event(kvc_client *client, kvc_event **event);

/* Blocking calls */

/* Like kvc_next_event, but waits up to `timeout_ms`, or without limit if that is negative. */
int kvc_wait_event(kvc_client *client, int timeout_ms, kvc_event **event);

/* Gets each event before the final one. Returning anything but 0 cancels the request. */
typedef int kvc_callback(const kvc_event *event, void *context);

/*
 * Sends a request and waits for its end. An `error` event gives -EREMOTEIO. Either final event is
 * left in *last, for the caller to free; without one, *last is NULL. `callback` and `last` may be
 * NULL. Events of other requests are kept for kvc_next_event.
 */
int kvc_call(kvc_client *client, kvc_request *request, kvc_callback *callback, void *context,
             kvc_event **last);

/* Fills `data` with the next frame's keys and returns 1. Returns 0 at the end, or an error. */
typedef int kvc_source(kvc_request *data, void *context);

/* Like kvc_call, but streams the `data` frames of `source` after the request. */
int kvc_call_with_data(kvc_client *client, kvc_request *request, kvc_source *source, void *context,
                       kvc_event **last);

/*
 * Sessions. These block, and set `last`, as kvc_call does. For an operation on one session, the
 * `done` event is its summary. A NULL `name` is the most recently used session. To take a turn,
 * send `generate` with kvc_request_add_session.
 */

/* Gets each member of a list. Returning anything but 0 skips the rest. It may be NULL. */
typedef int kvc_visitor(const kvc_value *value, void *context);

/* These visit every session's summary, most recent first, and one session's messages. */
int kvc_session_list(kvc_client *client, kvc_visitor *visitor, void *context, kvc_event **last);
int kvc_session_show(kvc_client *client, const char *name, kvc_visitor *visitor, void *context,
                     kvc_event **last);

int kvc_session_fork(kvc_client *client, const char *name, const char *to, kvc_event **last);
int kvc_session_rewind(kvc_client *client, const char *name, int64_t n_turns, kvc_event **last);
int kvc_session_remove(kvc_client *client, const char *name, kvc_event **last);
int kvc_session_pin(kvc_client *client, const char *name, kvc_callback *callback, void *context,
                    kvc_event **last);
int kvc_session_unpin(kvc_client *client, const char *name, kvc_event **last);

/* `callback` gets `data` events: first with `messages` and `generated`, then each with a `page`. */
int kvc_session_export(kvc_client *client, const char *name, bool with_pages,
                       kvc_callback *callback, void *context, kvc_event **last);

/*
 * Creates the session `name` from frames like an export's. `source` is called only when there is
 * room to send. If it fails, its error is returned and nothing is stored. `model` may be NULL.
 */
int kvc_session_import(kvc_client *client, const char *name, const char *model, kvc_source *source,
                       void *context, kvc_event **last);

/* Events */

void kvc_event_free(kvc_event *event);

/* 0 if the daemon could not tell which request it is about. */
int64_t kvc_event_id(const kvc_event *event);

/* "token", "done", "error" and so on. Ignore those that you do not know. */
const char *kvc_event_name(const kvc_event *event);
bool kvc_event_is_final(const kvc_event *event);

/* The event's map. All its values are valid until the event is freed. */
const kvc_value *kvc_event_value(const kvc_event *event);

/* Values. An accessor given NULL, or a value of another type, returns NULL, zero or false. */

enum kvc_type {
    KVC_NULL,
    KVC_BOOL,
    KVC_INT,
    KVC_DOUBLE,
    KVC_STRING,
    KVC_ARRAY,
    KVC_MAP,
    KVC_BYTES
};

enum kvc_type kvc_value_type(const kvc_value *value);
bool kvc_value_bool(const kvc_value *value);
int64_t kvc_value_int(const kvc_value *value);
double kvc_value_double(const kvc_value *value); /* also converts an integer */

/* NUL-terminated, and may contain NULs: kvc_value_size gives the length. */
const char *kvc_value_string(const kvc_value *value);

/* Binary data, with no NUL after it and no alignment. */
const void *kvc_value_bytes(const kvc_value *value);

/* The bytes of a string or of binary data, or the members of an array or a map. */
size_t kvc_value_size(const kvc_value *value);
const kvc_value *kvc_value_at(const kvc_value *value, size_t index);
const char *kvc_value_key_at(const kvc_value *map, size_t index);
const kvc_value *kvc_value_get(const kvc_value *map, const char *key);

#ifdef __cplusplus
}
#endif

#endif
