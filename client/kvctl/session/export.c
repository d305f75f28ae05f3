/* Writes an export as its frames come. The pages are last, so that a reader can pass them on. */
#include "client/common/json.h"
#include "client/kvctl/session/archive.h"
#include "client/kvctl/session/base64.h"
#include "client/kvctl/session/destination.h"

struct export
{
    struct destination destination;
    struct buf text;                /* what is yet to be written */
    struct buf messages, generated; /* the members of those arrays */
    size_t n_pages;
    int status;
};

static void export_free(struct export *export)
{
    destination_close(&export->destination);
    buf_free(&export->text);
    buf_free(&export->messages);
    buf_free(&export->generated);
}

static void add_json(struct buf *out, const char *before, const kvc_value *value)
{
    CLEANUP(json_object_putp) struct json_object *json = json_from_value(value);
    buf_add_string(out, before);
    json_format(out, json);
}

static void add_members(struct buf *out, const kvc_value *array)
{
    for (size_t i = 0; i < kvc_value_size(array); i++)
        add_json(out, out->size ? ",\n  " : "\n  ", kvc_value_at(array, i));
}

static void add_transcript(struct export *export, bool with_pages)
{
    buf_printf(&export->text, ",\n \"messages\": [%s],\n \"generated\": [%s]%s",
               buf_string(&export->messages), buf_string(&export->generated),
               with_pages ? ",\n \"pages\": [" : "");
}

static int write_event(const kvc_event *event, void *context)
{
    struct export *export = context;
    const kvc_value *page = event_get(event, "page");
    add_members(&export->messages, event_get(event, "messages"));
    add_members(&export->generated, event_get(event, "generated"));
    if (!kvc_value_bytes(page))
        return connect_show_progress(event, NULL);

    if (export->n_pages == 0)
        add_transcript(export, true);
    buf_add_string(&export->text, export->n_pages++ ? ",\n  \"" : "\n  \"");
    base64_encode(&export->text, kvc_value_bytes(page), kvc_value_size(page));
    buf_add_string(&export->text, "\"");
    export->status = destination_write(&export->destination, &export->text);
    buf_truncate(&export->text, 0);
    return export->status;
}

int archive_export(const struct cli *cli, const char *name, bool with_pages, const char *path,
                   kvc_event **done)
{
    CLEANUP(export_free) struct export export = {0};
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    int status = destination_open(path, &export.destination) ?: connect_daemon(cli, &client);
    if (status)
        return status;

    /* An export gives its summary last, and the file needs it first. */
    CLEANUP(kvc_event_freep) kvc_event *summary = NULL;
    int r = kvc_session_show(client, name, NULL, NULL, &summary);
    if (r < 0)
        return connect_report(client, r, summary);
    buf_printf(&export.text, "{\"format\": \"%s\", \"version\": %d", ARCHIVE_FORMAT,
               ARCHIVE_VERSION);
    add_json(&export.text, ", \"name\": ", event_get(summary, "name"));
    add_json(&export.text, ", \"model\": ", event_get(summary, "model"));

    name = string_of(kvc_event_value(summary), "name");
    r = kvc_session_export(client, name, with_pages, write_event, &export, done);
    if ((status = export.status ?: connect_report(client, r, *done)))
        return status;
    if (export.n_pages == 0)
        add_transcript(&export, with_pages);
    buf_add_string(&export.text, with_pages ? "]}\n" : "}\n");
    return destination_write(&export.destination, &export.text)
               ?: destination_commit(&export.destination);
}
