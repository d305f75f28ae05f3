/*
 * Imports an export, a saved request or an array of messages. The daemon needs the pages last, so
 * pages that come earlier in the file are spooled to a temporary file.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/kvctl/session/archive.h"
#include "client/kvctl/session/base64.h"
#include "client/kvctl/session/reader.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

enum { BATCH_BYTES = 256 << 10 };

struct import {
    struct reader reader;     /* Its stream's status is that of the whole import. */
    struct json_object *keys; /* the file's top-level members, except the pages */
    size_t n_keys, n_pages_read, n_messages_sent, n_pages_sent;
    bool at_pages; /* The reader is paused at the `pages` array. */
    FILE *spool;   /* each page's size, then its bytes */
    struct buf page;
};

#define refuse(import, ...)           \
    ((import)->reader.stream.status = \
         (import)->reader.stream.status ?: output_fail(EXIT_FAILURE, __VA_ARGS__))

static void import_free(struct import *import)
{
    text_stream_close(&import->reader.stream);
    json_object_put(import->keys);
    if (import->spool)
        fclose(import->spool);
    buf_free(&import->page);
}

static bool is_export(const struct import *import)
{
    return strcmp(json_get_string(import->keys, "format") ?: "", ARCHIVE_FORMAT) == 0;
}

static bool has_all_but_pages(const struct import *import)
{
    static const char *const needed[] = {"version", "name", "model", "messages", "generated"};
    for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
        if (!json_object_object_get_ex(import->keys, needed[i], NULL))
            return false;
    return is_export(import);
}

/* A page that is not base64 is passed on as it decodes, for the daemon to refuse and count. */
static bool read_page(struct import *import)
{
    if (!reader_next(&import->reader, "[]", &import->n_pages_read))
        return false;
    CLEANUP(json_object_putp) struct json_object *text = reader_value(&import->reader);
    buf_truncate(&import->page, 0);
    base64_decode(&import->page, json_object_get_string(text), json_object_get_string_len(text));
    return !import->reader.stream.status;
}

static void spool_pages(struct import *import)
{
    const char *folder = file_env("TMPDIR") ?: "/var/tmp";
    CLEANUP(freep) char *path = xasprintf("%s/kvctl-XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);
    bool good = fd >= 0 && unlink(path) == 0 && (import->spool = fdopen(fd, "w+"));
    while (good && read_page(import))
        good = fwrite(&import->page.size, sizeof import->page.size, 1, import->spool) == 1 &&
               fwrite(import->page.data, 1, import->page.size, import->spool) == import->page.size;
    if (!good || fseek(import->spool, 0, SEEK_SET) < 0)
        refuse(import, "cannot keep the pages in %s: %s; TMPDIR names another folder", folder,
               strerror(errno));
}

static bool unspool_page(struct import *import)
{
    size_t size;
    buf_truncate(&import->page, 0);
    return fread(&size, sizeof size, 1, import->spool) == 1 &&
           fread(buf_extend(&import->page, size), 1, size, import->spool) == size;
}

/* Reads members up to the end of the file, or up to pages that can be streamed. */
static void read_keys(struct import *import)
{
    struct reader *reader = &import->reader;
    while (reader_next(reader, "{}", &import->n_keys)) {
        CLEANUP(json_object_putp) struct json_object *string = reader_key(reader);
        const char *key = json_object_get_string(string) ?: "";
        if (strcmp(key, "pages") != 0 || reader_peek(reader) != '[')
            json_object_object_add(import->keys, key, reader_value(reader));
        else if (import->spool || import->n_pages_read)
            refuse(import, "%s has `pages` twice", reader->stream.name);
        else if ((import->at_pages = has_all_but_pages(import)))
            return;
        else
            spool_pages(import);
    }
    reader_finish(reader);
}

static void read_start(struct import *import)
{
    struct reader *reader = &import->reader;
    if (reader_peek(reader) == EOF) {
        refuse(import, "%s is empty", reader->stream.name);
    } else if (reader_peek(reader) != '[') {
        read_keys(import);
    } else {
        json_object_object_add(import->keys, "messages", reader_value(reader));
        reader_finish(reader);
    }
}

static void check_version(struct import *import)
{
    struct json_object *version = json_get(import->keys, "version");
    int64_t number = json_is_number(version) ? json_object_get_int64(version) : 0;
    if (number < 1)
        refuse(import, "%s is an export without a valid version", import->reader.stream.name);
    if (number > ARCHIVE_VERSION)
        refuse(import,
               "%s is an export of version %" PRId64
               ", and this kvctl reads up to version %d; import it with a newer one",
               import->reader.stream.name, number, ARCHIVE_VERSION);
}

static int check_keys(struct import *import)
{
    const char *name = import->reader.stream.name;
    struct json_object *messages = json_get(import->keys, "messages");
    struct json_object *generated = json_get(import->keys, "generated");
    if (is_export(import))
        check_version(import);
    if (!json_object_is_type(messages, json_type_array))
        refuse(import, "%s does not hold a JSON array of messages", name);
    if (import->reader.stream.status)
        return import->reader.stream.status;

    if (generated && json_length(generated) != json_length(messages)) {
        output_note("warning: `generated` in %s does not match its messages, and is left out",
                    name);
        json_object_object_del(import->keys, "generated");
    }
    if (json_length(json_get(import->keys, "tools")))
        output_note("warning: a session does not keep the tools in %s; give gen --tools", name);
    return 0;
}

static size_t size_at(const struct import *import, const char *key, size_t index)
{
    struct json_object *array = json_get(import->keys, key);
    CLEANUP(buf_free) struct buf text = {0};
    if (index < json_length(array))
        json_append(&text, json_object_array_get_idx(array, index), JSON_MINIMAL);
    return text.size;
}

static void add_members(const struct import *import, const char *key, size_t end, kvc_request *data)
{
    struct json_object *array = json_get(import->keys, key);
    if (end > json_length(array))
        return;
    kvc_request_begin_array(data, key);
    for (size_t i = import->n_messages_sent; i < end; i++)
        json_add_to_request(data, NULL, json_object_array_get_idx(array, i));
    kvc_request_end(data);
}

static int add_next_frame(kvc_request *data, void *context)
{
    struct import *import = context;
    size_t end = import->n_messages_sent, n = json_length(json_get(import->keys, "messages"));
    for (size_t size = 0; end < n && size < BATCH_BYTES; end++)
        size += size_at(import, "messages", end) + size_at(import, "generated", end);
    if (end > import->n_messages_sent) {
        add_members(import, "messages", end, data);
        add_members(import, "generated", end, data);
        import->n_messages_sent = end;
        return 1;
    }
    if (import->at_pages ? read_page(import) : import->spool && unspool_page(import)) {
        kvc_request_add_bytes(data, "page", import->page.data, import->page.size);
        output_progress("page %zu", ++import->n_pages_sent);
        return 1;
    }
    if (import->at_pages)
        read_keys(import);
    return import->reader.stream.status ? -ECANCELED : 0;
}

int archive_import(const struct cli *cli, const char *name, const char *model, const char *path,
                   kvc_event **done)
{
    CLEANUP(import_free) struct import import = {.keys = json_object_new_object()};
    reader_open(cli, path, &import.reader);
    read_start(&import);
    int status = check_keys(&import);
    if (status)
        return status;
    if (!(name = name ?: json_get_string(import.keys, "name")))
        return output_fail(EXIT_USAGE, "%s names no session; use kvctl session import NAME %s",
                           import.reader.stream.name, path);

    const char *hint = !model && is_export(&import) ? json_get_string(import.keys, "model") : NULL;
    CLEANUP(freep) char *ref = hint ? xstrdup(hint) : connect_model(model);
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    if ((status = connect_daemon(cli, &client)))
        return status;
    int r = kvc_session_import(client, name, ref, add_next_frame, &import, done);
    return import.reader.stream.status ?: connect_report(client, r, *done);
}
