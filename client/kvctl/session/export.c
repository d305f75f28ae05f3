/* Streams an export to its file. The pages come last, so that an import can stream them too. */
#include "client/common/json.h"
#include "client/kvctl/session/archive.h"
#include "client/kvctl/session/base64.h"
#include "client/kvctl/session/destination.h"

struct export
{
    struct destination destination;
    struct json_writer file;                /* holds only what is yet to be written */
    struct json_writer messages, generated; /* the items of those two arrays */
    size_t n_pages;
    int status;
};

static void export_free(struct export *export)
{
    destination_close(&export->destination);
    json_writer_free(&export->file);
    json_writer_free(&export->messages);
    json_writer_free(&export->generated);
}

/* The value itself is compact, whatever the writer's layout, so that a message is one line. */
static void write_value(struct json_writer *writer, const char *key, const kvc_value *value)
{
    CLEANUP(json_object_putp) struct json_object *json = json_from_value(value);
    CLEANUP(buf_free) struct buf text = {0};
    json_append(&text, json, JSON_COMPACT);
    json_write_raw(writer, key, text.data, text.size);
}

static void write_items(struct json_writer *writer, const kvc_value *array)
{
    for (size_t i = 0; i < kvc_value_size(array); i++)
        write_value(writer, NULL, kvc_value_at(array, i));
}

static void write_heading(struct json_writer *file, const kvc_event *summary)
{
    file->layout = JSON_PYTHON;
    json_begin_object(file, NULL);
    json_write_string(file, "format", ARCHIVE_FORMAT);
    json_write_int(file, "version", ARCHIVE_VERSION);
    write_value(file, "name", event_get(summary, "name"));
    write_value(file, "model", event_get(summary, "model"));
    file->layout = JSON_INDENTED;
}

static void write_transcript(struct export *export, bool with_pages)
{
    json_write_items(&export->file, "messages", &export->messages);
    json_write_items(&export->file, "generated", &export->generated);
    if (with_pages)
        json_begin_array(&export->file, "pages");
}

static int write_event(const kvc_event *event, void *context)
{
    struct export *export = context;
    const kvc_value *page = event_get(event, "page");
    write_items(&export->messages, event_get(event, "messages"));
    write_items(&export->generated, event_get(event, "generated"));
    if (!kvc_value_bytes(page))
        return connect_show_progress(event, NULL);

    if (export->n_pages++ == 0)
        write_transcript(export, true);
    /* Base64 needs no escapes, so the string is encoded in place. */
    struct buf *text = &export->file.text;
    json_write_raw(&export->file, NULL, "\"", 1);
    base64_encode(text, kvc_value_bytes(page), kvc_value_size(page));
    buf_add_string(text, "\"");
    export->status = destination_write(&export->destination, text);
    buf_truncate(text, 0);
    return export->status;
}

int archive_export(const struct cli *cli, const char *name, bool with_pages, const char *path,
                   kvc_event **done)
{
    const struct json_writer items = {.layout = JSON_INDENTED, .depth = 2};
    CLEANUP(export_free) struct export export = {.messages = items, .generated = items};
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    int status = destination_open(path, &export.destination) ?: connect_daemon(cli, &client);
    if (status)
        return status;

    /* `session_export` sends the summary last, but the file starts with it. */
    CLEANUP(kvc_event_freep) kvc_event *summary = NULL;
    int r = kvc_session_show(client, name, NULL, NULL, &summary);
    if (r < 0)
        return connect_report(client, r, summary);
    write_heading(&export.file, summary);

    name = string_of(kvc_event_value(summary), "name");
    r = kvc_session_export(client, name, with_pages, write_event, &export, done);
    if ((status = export.status ?: connect_report(client, r, *done)))
        return status;
    if (export.n_pages == 0)
        write_transcript(&export, with_pages);
    if (with_pages)
        json_end_array(&export.file);
    json_end_object(&export.file);
    buf_add_string(&export.file.text, "\n");
    return destination_write(&export.destination, &export.file.text)
               ?: destination_commit(&export.destination);
}
