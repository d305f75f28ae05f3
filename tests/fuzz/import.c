/*
 * Fuzzes session import, using each input twice: as a data frame for the daemon, and as a file for
 * `kvctl session import`. The __wrap_ functions (ld --wrap) replace the socket, and pass kvctl's
 * frames straight to the daemon's reader.
 */
#include "daemon/ops/session_import.c" // NOLINT(bugprone-suspicious-include): add_messages is static.

#include "client/kvctl/session/archive.h"
#include "client/lib/request.h"
#include "tests/fuzz/fuzz.h"

__typeof__(connect_daemon) __wrap_connect_daemon;
__typeof__(connect_report) __wrap_connect_report;
__typeof__(kvc_session_import) __wrap_kvc_session_import;

static struct error failure;

static bool read_frame(struct import *import, const char *bytes, size_t size)
{
    CLEANUP(frame_free) struct frame frame = {0};
    struct tenant tenant = {0};
    struct request request = {.state = import, .tenant = &tenant, .prep = &(struct preparation){0}};
    int r = frame_parse(bytes, size, &frame, &failure);
    if (r >= 0)
        r = params_read(&frame.root, "data", data_keys, NULL, &import->params, &failure);
    if (r >= 0 && params_has(&import->params, "messages"))
        r = add_messages(&request, &failure);
    params_free(&import->params);

    const struct transcript *transcript = &import->op.transcript;
    REQUIRE((size_t)transcript_turns(transcript) <= transcript->n_messages);
    return fuzz_passed(r, &failure);
}

int __wrap_connect_daemon(const struct cli *cli, kvc_client **out)
{
    return 0;
}

int __wrap_connect_report(const kvc_client *client, int result, const kvc_event *last)
{
    return result < 0;
}

int __wrap_kvc_session_import(kvc_client *client, const char *name, const char *model,
                              kvc_source *source, void *context, kvc_event **last)
{
    struct import import = {0};
    int r = 1;
    while (r > 0) {
        CLEANUP(kvc_request_freep) kvc_request *data = kvc_request_new("data");
        const char *bytes;
        size_t size;
        if ((r = source(data, context)) > 0 &&
            (!fuzz_passed(request_finish_frame(data, 1, &bytes, &size, &failure), &failure) ||
             !read_frame(&import, bytes + FRAME_HEADER, size - FRAME_HEADER)))
            r = -EREMOTEIO;
    }
    transcript_free(&import.op.transcript);
    return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct import import = {0};
    /* Read the frame twice, because a later frame appends to the transcript. */
    if (read_frame(&import, (const char *)data, size))
        read_frame(&import, (const char *)data, size);
    transcript_free(&import.op.transcript);

    CLEANUP(freep) char *path = xasprintf("%s/export.json", fuzz_folder());
    fuzz_write("export.json", (struct part){(const char *)data, size});
    archive_import(&(struct cli){0}, size % 2 ? "name" : NULL, NULL, path, &(kvc_event *){NULL});
    return 0;
}
