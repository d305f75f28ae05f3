#include "libkv/session/transcript.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

static int charge(const struct meter *meter, size_t n_bytes, struct error *error)
{
    return meter->charge ? meter->charge(meter->context, n_bytes, error) : 0;
}

static void refund(const struct meter *meter, size_t n_bytes)
{
    if (meter && meter->refund)
        meter->refund(meter->context, n_bytes);
}

void transcript_free(struct transcript *transcript)
{
    refund(&transcript->meter, transcript->charged_bytes);
    buf_free(&transcript->records);
    free(transcript->entries);
    *transcript = (struct transcript){0};
}

/* Counts the values of a JSON text, and the memory that its tree would take, without parsing it. */
static struct transcript_entry measure(const char *text, size_t size)
{
    size_t n_values = 1, n_bytes = size;
    bool in_string = false;
    for (size_t at = 0; at < size; at++) {
        char c = text[at];
        at += c == '\\';
        in_string ^= c == '"';
        if (in_string)
            continue;
        bool opens = c == '[' || c == '{';
        n_values += c == ',' || (opens && at + 1 < size && !strchr("]}", text[at + 1]));
        n_bytes += c == '{'   ? TREE_MAP_BYTES
                   : c == '[' ? TREE_ARRAY_BYTES
                   : c == ':' ? TREE_MEMBER_BYTES
                              : 0;
    }
    return (struct transcript_entry){
        .size = size,
        .tree_bytes = MIN(n_bytes + n_values * TREE_VALUE_BYTES, UINT32_MAX),
        .n_values = n_values,
    };
}

/* Records and their ids start at multiples of four bytes. */
static size_t padded(size_t text_size)
{
    return DIV_UP(text_size + 1, sizeof(int32_t)) * sizeof(int32_t);
}

static void add_padded(struct buf *records, const char *text, size_t size)
{
    buf_add(records, text, size);
    buf_add(records, "\0\0\0", padded(size) - size);
}

static size_t memory_of(const struct transcript_entry *entry, struct generated generated)
{
    size_t ids_size = generated.ids.n * sizeof *generated.ids.ids;
    return sizeof *entry + padded(entry->size) +
           (ids_size ? ids_size + padded(strlen(generated.tokenizer)) : 0);
}

static void append(struct transcript *transcript, struct transcript_entry entry, const char *text,
                   struct generated generated)
{
    size_t n_loaded = transcript->n_messages++ - transcript->n_unloaded;
    size_t ids_size = generated.ids.n * sizeof *generated.ids.ids;
    entry.offset = transcript->records.size;
    entry.n_ids = generated.ids.n;
    GROW(transcript->entries, transcript->capacity, n_loaded + 1)[n_loaded] = entry;
    add_padded(&transcript->records, text, entry.size);
    if (ids_size) {
        buf_add(&transcript->records, generated.ids.ids, ids_size);
        add_padded(&transcript->records, generated.tokenizer, strlen(generated.tokenizer));
    }
    transcript->n_bytes += entry.size + ids_size;
    transcript->charged_bytes += memory_of(&entry, generated);
}

static int charge_and_append(struct transcript *transcript, struct transcript_entry entry,
                             const char *text, struct generated generated, struct error *error)
{
    int r = charge(&transcript->meter, memory_of(&entry, generated), error);
    if (r >= 0)
        append(transcript, entry, text, generated);
    return r;
}

/* Checks that `text` is a message, and sets the entry's role. */
static int check_stored(const char *text, size_t size, size_t index, struct transcript_entry *entry,
                        struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    CLEANUP(message_free) struct message message = {0};
    int r = json_parse(text, size, &json, error);
    if (r >= 0)
        r = message_parse(json, index, &message, error);
    entry->role = message.role;
    return r;
}

int transcript_add_text(struct transcript *transcript, const char *text, size_t size,
                        struct generated generated, struct error *error)
{
    struct transcript_entry entry = measure(text, size);
    int r = charge(&transcript->meter, entry.tree_bytes, error);
    if (r < 0)
        return r;
    r = check_stored(text, size, transcript->n_messages, &entry, error);
    refund(&transcript->meter, entry.tree_bytes);
    return r < 0 ? r : charge_and_append(transcript, entry, text, generated, error);
}

int transcript_add(struct transcript *transcript, const struct message *message,
                   struct generated generated, struct error *error)
{
    CLEANUP(buf_free) struct buf text = {0};
    json_append(&text, message->json, JSON_MINIMAL);
    struct transcript_entry entry = measure(text.data, text.size);
    entry.role = message->role;
    return charge_and_append(transcript, entry, text.data, generated, error);
}

int transcript_extend(struct transcript *transcript, const struct messages *messages,
                      const struct generated *generated, struct error *error)
{
    for (size_t i = 0; i < messages->n; i++) {
        int r = transcript_add(transcript, &messages->items[i],
                               generated ? generated[i] : (struct generated){0}, error);
        if (r < 0)
            return r;
        if (transcript_entry(transcript, transcript->n_messages - 1)->size > TRANSCRIPT_MESSAGE_MAX)
            return error_set(error, E2BIG, "messages[%zu] is over the limit of %d bytes", i,
                             TRANSCRIPT_MESSAGE_MAX);
    }
    return 0;
}

const char *transcript_text(const struct transcript *transcript, size_t index)
{
    return transcript->records.data + transcript_entry(transcript, index)->offset;
}

struct generated transcript_generated(const struct transcript *transcript, size_t index)
{
    const struct transcript_entry *entry = transcript_entry(transcript, index);
    int32_t *ids = (int32_t *)(transcript->records.data + entry->offset + padded(entry->size));
    return (struct generated){{.ids = ids, .n = entry->n_ids},
                              entry->n_ids ? (const char *)(ids + entry->n_ids) : ""};
}

int excerpt_add(struct excerpt *excerpt, const struct transcript *transcript, size_t index,
                struct error *error)
{
    const struct transcript_entry *entry = transcript_entry(transcript, index);
    int r = charge(&transcript->meter, entry->tree_bytes, error);
    if (r < 0)
        return r;
    excerpt->meter = &transcript->meter;
    excerpt->charged_bytes += entry->tree_bytes;
    struct json_object *json;
    /* The text was a valid message when it was added, so only memory can be lacking. */
    if (json_parse(transcript_text(transcript, index), entry->size, &json, error) < 0)
        return error_set(error, ENOMEM, "out of memory for messages");
    messages_add(&excerpt->messages, message_adopt(json));
    return 0;
}

void excerpt_free(struct excerpt *excerpt)
{
    messages_free(&excerpt->messages);
    refund(excerpt->meter, excerpt->charged_bytes);
    *excerpt = (struct excerpt){0};
}

int transcript_start_turn(struct transcript *transcript, const struct messages *messages,
                          struct error *error)
{
    size_t n = transcript->n_messages;
    int r = transcript_extend(transcript, messages, NULL, error);
    struct transcript_entry *entries = transcript->entries;
    if (r < 0 || n == 0 || !role_is_instruction(entries[n].role))
        return r;

    /* The new system message moves to the front, so unless it is the same, all is saved again. */
    struct transcript_entry system = entries[n];
    if (strcmp(transcript_text(transcript, n), transcript_text(transcript, 0)) != 0)
        transcript->n_stored = 0;
    if (role_is_instruction(entries[0].role))
        memmove(entries + n, entries + n + 1, (--transcript->n_messages - n) * sizeof *entries);
    else
        memmove(entries + 1, entries, n * sizeof *entries);
    entries[0] = system;
    return 0;
}

static bool starts_turn(const struct transcript *transcript, size_t index)
{
    enum role before = index == transcript->n_unloaded
                           ? transcript->last_unloaded_role
                           : transcript_entry(transcript, index - 1)->role;
    return transcript_entry(transcript, index)->role == ROLE_USER && before != ROLE_USER;
}

static int turns_before(const struct transcript *transcript, size_t end)
{
    int n = transcript->n_unloaded_turns;
    for (size_t i = transcript->n_unloaded; i < end; i++)
        n += starts_turn(transcript, i);
    return n;
}

int transcript_turns(const struct transcript *transcript)
{
    return turns_before(transcript, transcript->n_messages);
}

int transcript_rewind(struct transcript *transcript, int n_turns, struct error *error)
{
    int n_all = transcript_turns(transcript);
    if (n_turns > n_all)
        return error_set(error, EINVAL, "the session has %d turn%s, so %d cannot be taken back",
                         n_all, n_all == 1 ? "" : "s", n_turns);
    while (n_turns > 0)
        n_turns -= starts_turn(transcript, --transcript->n_messages);
    transcript->n_stored = MIN(transcript->n_stored, transcript->n_messages);
    return 0;
}

void transcript_unload(struct transcript *transcript)
{
    size_t n = transcript->n_stored;
    if (n == transcript->n_unloaded)
        return;
    struct transcript rest = {
        .meter = transcript->meter,
        .n_messages = n,
        .n_stored = n,
        .n_unloaded = n,
        .n_unloaded_turns = turns_before(transcript, n),
        .last_unloaded_role = transcript_entry(transcript, n - 1)->role,
    };
    for (size_t i = n; i < transcript->n_messages; i++)
        append(&rest, *transcript_entry(transcript, i), transcript_text(transcript, i),
               transcript_generated(transcript, i));
    transcript->charged_bytes -= rest.charged_bytes;
    transcript_free(transcript);
    *transcript = rest;
}
