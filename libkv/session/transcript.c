#include "session/transcript.h"

#include <errno.h>

#include "base/alloc.h"
#include "model/messages.h"
#include "text/template/conversation.h"

void transcript_init(struct transcript *transcript)
{
    *transcript = (struct transcript){.messages = json_object_new_array()};
}

static void cut(struct transcript *transcript, size_t n)
{
    for (size_t i = json_length(transcript->messages); i-- > n;) {
        tokens_free(&transcript->generated[i].ids);
        json_object_array_del_idx(transcript->messages, i, 1);
    }
    transcript->n_stored = MIN(transcript->n_stored, n);
}

void transcript_free(struct transcript *transcript)
{
    cut(transcript, 0);
    json_object_put(transcript->messages);
    free(transcript->generated);
    *transcript = (struct transcript){0};
}

const char *transcript_text_of(struct json_object *message, size_t *size)
{
    return json_object_to_json_string_length(
        message, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, size);
}

void transcript_add(struct transcript *transcript, struct json_object *message, size_t size,
                    struct generated generated)
{
    size_t n = json_length(transcript->messages);
    GROW(transcript->generated, transcript->capacity, n + 1);
    transcript->generated[n] = generated;
    transcript->n_bytes += size + generated.ids.n * sizeof *generated.ids.ids;
    json_object_array_add(transcript->messages, message);
}

int transcript_extend(struct transcript *transcript, struct json_object *messages,
                      struct error *error)
{
    int r = conversation_check(messages, NULL, error);
    for (size_t i = 0, size; r >= 0 && i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (!transcript_text_of(message, &size) || size > TRANSCRIPT_MESSAGE_MAX)
            return error_set(error, E2BIG, "messages[%zu] is over the limit of %d bytes", i,
                             TRANSCRIPT_MESSAGE_MAX);
        transcript_add(transcript, json_object_get(message), size, (struct generated){0});
    }
    return r;
}

/* Moves message `index`, which was given, to the front. */
static void move_to_front(struct transcript *transcript, size_t index)
{
    struct json_object *all = transcript->messages;
    struct json_object *carried = json_object_get(json_object_array_get_idx(all, index));
    for (size_t i = 0; i <= index; i++) {
        struct json_object *next = json_object_get(json_object_array_get_idx(all, i));
        json_object_array_put_idx(all, i, carried);
        carried = next;
    }
    json_object_put(carried);
    memmove(transcript->generated + 1, transcript->generated, index * sizeof(struct generated));
    transcript->generated[0] = (struct generated){0};
}

int transcript_start_turn(struct transcript *transcript, struct json_object *messages,
                          struct error *error)
{
    struct json_object *all = transcript->messages;
    size_t n = json_length(all);
    int r = transcript_extend(transcript, messages, error);
    if (r < 0 || n == 0 || !messages_instruct(all, n))
        return r;

    struct json_object *system = json_object_array_get_idx(all, n);
    if (!json_object_equal(system, json_object_array_get_idx(all, 0)))
        transcript->n_stored = 0;
    if (messages_instruct(all, 0)) {
        json_object_array_put_idx(all, 0, json_object_get(system));
        json_object_array_del_idx(all, n, 1); /* None of the new messages has ids. */
    } else {
        move_to_front(transcript, n);
    }
    return 0;
}

static bool starts_turn(const struct transcript *transcript, size_t index)
{
    return messages_have_role(transcript->messages, index, "user") &&
           (index == 0 || !messages_have_role(transcript->messages, index - 1, "user"));
}

int transcript_turns(const struct transcript *transcript)
{
    int n = 0;
    for (size_t i = 0; i < json_length(transcript->messages); i++)
        n += starts_turn(transcript, i);
    return n;
}

int transcript_rewind(struct transcript *transcript, int n_turns, struct error *error)
{
    int n_all = transcript_turns(transcript);
    if (n_turns > n_all)
        return error_set(error, EINVAL, "the session has %d turn%s, so %d cannot be taken back",
                         n_all, n_all == 1 ? "" : "s", n_turns);
    size_t end = json_length(transcript->messages);
    while (n_turns > 0)
        n_turns -= starts_turn(transcript, --end);
    cut(transcript, end);
    return 0;
}
