/* Tests libkvclient. The test plays the daemon, mostly by writing its events ahead of time. */
#include "client/lib/kvclient.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

#include "common/wire/address.h"
#include "common/wire/writer.h"
#include "tests/support/unit.h"

enum { PAGE_BYTES = 64 << 10, MANY_PAGES = 200 };

struct fixture {
    char folder[32], path[64];
    int listener, daemon;
    kvc_client *client;
    struct frame received;
    char bytes[2 * PAGE_BYTES];
};

static void send_event(const struct fixture *f, int id, const char *event, const char *message)
{
    struct writer writer;
    struct error error;
    writer_init(&writer);
    writer_int(&writer, "id", id);
    writer_string(&writer, "message", message);
    writer_string(&writer, "event", event);
    if (writer_finish(&writer, &error) < 0 ||
        write(f->daemon, writer.bytes.data, writer.bytes.size) < 0)
        abort();
    writer_destroy(&writer);
}

static void *answer_hello(void *context)
{
    struct fixture *f = context;
    f->daemon = accept(f->listener, NULL, NULL);
    send_event(f, 1, "done", "welcome");
    return NULL;
}

static int set_up(void **state)
{
    static struct fixture f;
    f = (struct fixture){"/tmp/kvclient.XXXXXX", .client = kvc_new()};
    snprintf(f.path, sizeof f.path, "%s/socket", mkdtemp(f.folder));
    assert_int_equal(kvc_connect(f.client, f.path), -ENOENT);

    struct sockaddr_un address;
    struct error error;
    pthread_t thread = 0;
    f.listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_false(address_from_path(f.path, &address, &error) ||
                 bind(f.listener, (struct sockaddr *)&address, sizeof address) ||
                 listen(f.listener, 1) || pthread_create(&thread, NULL, answer_hello, &f));
    assert_int_equal(kvc_connect(f.client, f.path), 0);
    *state = &f;
    return pthread_join(thread, NULL);
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    kvc_free(f->client);
    frame_free(&f->received);
    closep(&f->daemon);
    return close(f->listener) || unlink(f->path) || rmdir(f->folder);
}

static int call(kvc_client *client, kvc_callback *callback, void *context)
{
    kvc_request *request = kvc_request_new("generate");
    int r = kvc_call(client, request, callback, context, NULL);
    kvc_request_free(request);
    return r;
}

static void assert_next(kvc_client *client, int id, const char *name)
{
    kvc_event *event;
    assert_int_equal(kvc_wait_event(client, -1, &event), 1);
    assert_int_equal(kvc_event_id(event), id);
    assert_string_equal(kvc_event_name(event), name);
    kvc_event_free(event);
}

static void a_call_keeps_the_events_of_others(void **state)
{
    struct fixture *f = *state;
    send_event(f, 9, "unheard of", "");
    send_event(f, 2, "error", "no such luck");
    send_event(f, 9, "done", "");
    assert_int_equal(call(f->client, NULL, NULL), -EREMOTEIO);
    assert_string_equal(kvc_error(f->client), "no such luck");
    assert_next(f->client, 9, "unheard of");
    assert_next(f->client, 9, "done");
    kvc_event *event;
    assert_int_equal(kvc_wait_event(f->client, 1, &event), 0);
}

static int count_and_cancel(const kvc_event *event, void *count)
{
    return ++*(int *)count;
}

static void a_callback_cancels(void **state)
{
    struct fixture *f = *state;
    send_event(f, 2, "token", "");
    send_event(f, 2, "token", "");
    send_event(f, 3, "done", "");
    send_event(f, 2, "done", "");
    int count = 0;
    assert_int_equal(call(f->client, count_and_cancel, &count), 0);
    assert_int_equal(count, 1);
    static const char wanted[] = "\xa6"
                                 "cancel\xa6target\x02";
    char sent[1000];
    ssize_t size = read(f->daemon, sent, sizeof sent);
    assert_non_null(memmem(sent, size, wanted, strlen(wanted)));
}

static void a_hang_up_keeps_earlier_events_and_raises_no_signal(void **state)
{
    struct fixture *f = *state;
    send_event(f, 9, "error", "last words");
    close(f->daemon);
    f->daemon = -1;
    assert_int_equal(call(f->client, NULL, NULL), -ECONNRESET);
    assert_next(f->client, 9, "error");
    assert_int_equal(kvc_process(f->client), -ECONNRESET);
}

static void sending_never_waits(void **state)
{
    struct fixture *f = *state;
    static char text[1 << 20];
    kvc_request *request = kvc_request_new("tokenize");
    kvc_request_add_text(request, "text", text, sizeof text);
    assert_int_equal(kvc_poll_events(f->client), POLLIN);
    assert_int_equal(kvc_send(f->client, request), 2);
    assert_int_equal(kvc_send(f->client, request), 3);
    kvc_request_free(request);
    size_t n_read = 0;
    while (kvc_poll_events(f->client) & POLLOUT) {
        n_read += read(f->daemon, text, sizeof text);
        assert_int_equal(kvc_process(f->client), 0);
    }
    assert_true(n_read > sizeof text);
}

static void mistakes_are_reported_on_sending(void **state)
{
    struct fixture *f = *state;
    static const int expected[] = {-EINVAL, -EINVAL, -EINVAL, -EILSEQ, -ELOOP};
    kvc_request *requests[ARRAY_SIZE(expected)];
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        requests[i] = kvc_request_new("generate");
    kvc_request_add_int(requests[0], NULL, 1);
    kvc_request_begin_array(requests[1], "open");
    kvc_request_end(requests[2]);
    kvc_request_add_string(requests[3], "prompt", "\xff");
    for (int depth = 0; depth < 100; depth++)
        kvc_request_begin_map(requests[4], "deep");
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        assert_int_equal(kvc_send(f->client, requests[i]), expected[i]);
        kvc_request_free(requests[i]);
    }
    assert_int_equal(kvc_send(f->client, NULL), -ENOMEM);
}

static void values_of_the_wrong_type_are_empty(void **state)
{
    const kvc_value *map = kvc_greeting(((struct fixture *)*state)->client);
    const kvc_value *text = kvc_value_get(map, "message");
    assert_string_equal(kvc_value_string(text), "welcome");
    assert_string_equal(kvc_value_key_at(map, 2), "event");
    assert_true(kvc_value_double(kvc_value_at(map, 0)) == 1 && kvc_value_size(map) == 3);
    assert_false(kvc_value_int(text) || kvc_value_at(text, 0) || kvc_value_get(text, "x") ||
                 kvc_value_string(map) || kvc_value_at(map, 3) || kvc_value_bool(NULL));
}

/* Reads the client's next frame, which stays valid until the next call. */
static const msgpack_object *read_frame(struct fixture *f)
{
    unsigned char header[FRAME_HEADER];
    struct error error;
    frame_free(&f->received);
    if (recv(f->daemon, header, sizeof header, MSG_WAITALL) != sizeof header ||
        frame_size(header) > sizeof f->bytes ||
        recv(f->daemon, f->bytes, frame_size(header), MSG_WAITALL) < 0 ||
        frame_parse(f->bytes, frame_size(header), &f->received, &error) < 0)
        abort();
    return &f->received.root;
}

static void values_are_copied_whole_and_bytes_are_not_text(void **state)
{
    struct fixture *f = *state;
    struct writer writer;
    struct error error;
    writer_init(&writer);
    writer_open_array(&writer, "all");
    writer_bytes(&writer, NULL, "\xff\0z", 3);
    writer_bytes(&writer, NULL, NULL, 0);
    writer_open_map(&writer, NULL);
    writer_text(&writer, "text", "a\0b", 3);
    writer_double(&writer, "half", 0.5);
    writer_int(&writer, "less", -7);
    writer_bool(&writer, "yes", true);
    writer_null(&writer, "none");
    writer_close(&writer);
    writer_close(&writer);
    assert_int_equal(writer_finish(&writer, &error), 0);
    assert_int_equal(write(f->daemon, writer.bytes.data, writer.bytes.size), writer.bytes.size);

    kvc_event *event;
    assert_int_equal(kvc_wait_event(f->client, -1, &event), 1);
    const kvc_value *all = kvc_value_get(kvc_event_value(event), "all");
    const kvc_value *bytes = kvc_value_at(all, 0);
    assert_true(kvc_value_type(bytes) == KVC_BYTES && kvc_value_size(bytes) == 3);
    assert_memory_equal(kvc_value_bytes(bytes), "\xff\0z", 3);
    assert_non_null(kvc_value_bytes(kvc_value_at(all, 1)));
    assert_false(kvc_value_string(bytes) || kvc_value_at(bytes, 0) || kvc_value_bytes(all));

    kvc_request *data = kvc_request_new("data");
    kvc_request_add_value(data, "all", all);
    assert_int_equal(kvc_send_data(f->client, 77, data), 0);
    read_frame(f);
    assert_int_equal(frame_get(read_frame(f), "id")->via.u64, 77);
    struct frame original;
    assert_int_equal(frame_parse(writer.bytes.data + FRAME_HEADER, writer.bytes.size - FRAME_HEADER,
                                 &original, &error),
                     0);
    assert_true(msgpack_object_equal(*frame_get(&f->received.root, "all"),
                                     *frame_get(&original.root, "all")));
    frame_free(&original);
    writer_destroy(&writer);
    kvc_request_free(data);
    kvc_event_free(event);
}

struct pages {
    int n_left, ending;
};

static int give_pages(kvc_request *data, void *context)
{
    static const char page[PAGE_BYTES];
    struct pages *pages = context;
    if (pages->n_left == 0)
        return pages->ending;
    pages->n_left--;
    kvc_request_add_bytes(data, "page", page, sizeof page);
    return 1;
}

static void unread_data_is_bounded(void **state)
{
    struct fixture *f = *state;
    kvc_request *data = kvc_request_new("data");
    give_pages(data, &(struct pages){1, 0});
    int n_sent = 0, r = 0;
    while (n_sent < MANY_PAGES && (r = kvc_send_data(f->client, 2, data)) == 0)
        n_sent++;
    assert_int_equal(r, -EAGAIN);
    while (kvc_send_data(f->client, 2, data) == -EAGAIN) {
        assert_true(read(f->daemon, f->bytes, sizeof f->bytes) > 0);
        assert_int_equal(kvc_process(f->client), 0);
    }
    kvc_request_free(data);
}

/* Plays the daemon in an import, which succeeds if all MANY_PAGES came before its last frame. */
static void *accept_import(void *context)
{
    struct fixture *f = context;
    int n = 0;
    while (!frame_get(read_frame(f), "last"))
        n += frame_get(&f->received.root, "page") &&
             frame_get(&f->received.root, "id")->via.u64 == 2;
    send_event(f, 2, n == MANY_PAGES ? "done" : "error", "");
    return NULL;
}

static void an_import_sends_every_page_before_its_last_frame(void **state)
{
    struct fixture *f = *state;
    pthread_t thread = 0;
    assert_int_equal(pthread_create(&thread, NULL, accept_import, f), 0);
    struct pages pages = {MANY_PAGES, 0};
    assert_int_equal(kvc_session_import(f->client, "s", NULL, give_pages, &pages, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void *refuse_import(void *context)
{
    while (!frame_get(read_frame(context), "page"))
        continue;
    send_event(context, 2, "error", "taken");
    return NULL;
}

static void an_early_error_ends_an_import_that_is_not_being_read(void **state)
{
    struct fixture *f = *state;
    pthread_t thread = 0;
    assert_int_equal(pthread_create(&thread, NULL, refuse_import, f), 0);
    struct pages pages = {MANY_PAGES, 0};
    assert_int_equal(kvc_session_import(f->client, "s", NULL, give_pages, &pages, NULL),
                     -EREMOTEIO);
    assert_string_equal(kvc_error(f->client), "taken");
    assert_true(pages.n_left > MANY_PAGES / 2);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void *await_cancel(void *context)
{
    while (!frame_get(read_frame(context), "target"))
        if (frame_get(&((struct fixture *)context)->received.root, "last"))
            abort();
    send_event(context, 3, "done", "");
    send_event(context, 2, "error", "cancelled");
    return NULL;
}

static void a_source_that_fails_cancels_its_import(void **state)
{
    struct fixture *f = *state;
    pthread_t thread = 0;
    assert_int_equal(pthread_create(&thread, NULL, await_cancel, f), 0);
    struct pages pages = {3, -EIO};
    kvc_event *event;
    assert_int_equal(kvc_session_import(f->client, "s", NULL, give_pages, &pages, &event), -EIO);
    assert_null(event);
    assert_non_null(strstr(kvc_error(f->client), "source"));
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(kvc_wait_event(f->client, 0, &event), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_call_keeps_the_events_of_others),
        TEST(a_callback_cancels),
        TEST(a_hang_up_keeps_earlier_events_and_raises_no_signal),
        TEST(sending_never_waits),
        TEST(mistakes_are_reported_on_sending),
        TEST(values_of_the_wrong_type_are_empty),
        TEST(values_are_copied_whole_and_bytes_are_not_text),
        TEST(unread_data_is_bounded),
        TEST(an_import_sends_every_page_before_its_last_frame),
        TEST(an_early_error_ends_an_import_that_is_not_being_read),
        TEST(a_source_that_fails_cancels_its_import),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
