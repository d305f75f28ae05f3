/* An operation that is declared here, and run through the daemon's dispatcher without a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "daemon/request/dispatch.h"
#include "daemon/request/table.h"

/* More keys than any machine word has bits. They are named k0, k1 and so on. */
enum { N_KEYS = 200 };

static char names[N_KEYS][8];
static struct param keys[N_KEYS + 1];

static void echo(struct request *request)
{
    struct writer done;
    request_begin(request, &done, "done");
    for (int i = 0; i < N_KEYS; i++)
        if (params_has(&request->params, names[i]))
            writer_unsigned(&done, names[i], params_integer(&request->params, names[i], 0));
    request_answer(request, &done);
}

static const struct operation wide_op = {"wide", keys, .start = echo};

static void ignore_activity(struct daemon *daemon)
{
}

static const struct daemon_hooks hooks = {.on_activity = ignore_activity};
static const struct operation *const operations[] = {&wide_op, NULL};
static const struct options options;
static struct daemon the_daemon = {.hooks = &hooks, .options = &options, .operations = operations};
static struct tenant tenant = {.quota.n_requests = 1};
static struct connection connection = {.daemon = &the_daemon, .tenant = &tenant, .greeted = true};

static int set_up(void **state)
{
    static const char *const excluded[] = {"k64", NULL};
    for (int i = 0; i < N_KEYS; i++) {
        snprintf(names[i], sizeof names[i], "k%d", i);
        keys[i] = (struct param){names[i], PARAM_INTEGER(0, 1000)};
    }
    keys[70].one_of = keys[199].one_of = true;
    keys[130].needs = "k131";
    keys[199].excludes = excluded;

    the_daemon.base = event_base_new();
    the_daemon.requests = requests_new(1);
    the_daemon.models = models_start(&the_daemon, NULL);
    connection.socket = bufferevent_socket_new(the_daemon.base, -1, 0);
    evbuffer_unfreeze(bufferevent_get_output(connection.socket), 1);
    list_init(&connection.requests);
    return 0;
}

static int tear_down(void **state)
{
    bufferevent_free(connection.socket);
    requests_free(the_daemon.requests);
    models_free(the_daemon.models);
    event_base_free(the_daemon.base);
    return 0;
}

/* Sends the key kN with the value N for each N in `given`, and returns the one event that results.
 */
static struct input_frame call(const int *given, size_t n_given)
{
    struct error error;
    CLEANUP(writer_destroy) struct writer writer;
    writer_init(&writer);
    writer_int(&writer, "id", 1);
    writer_string(&writer, "op", "wide");
    for (size_t i = 0; i < n_given; i++) {
        CLEANUP(freep) char *name = xasprintf("k%d", given[i]);
        writer_int(&writer, name, given[i]);
    }
    assert_true(writer_finish(&writer, &error) >= 0);
    size_t size = writer.bytes.size - FRAME_HEADER;
    dispatch_frame(&connection, xmemdup(writer.bytes.data + FRAME_HEADER, size), size);
    assert_int_equal(tenant.held_bytes, 0);

    struct evbuffer *output = bufferevent_get_output(connection.socket);
    assert_int_equal(evbuffer_drain(output, FRAME_HEADER), 0);
    struct input_frame event = {.size = evbuffer_get_length(output)};
    event.bytes = xmalloc(event.size);
    evbuffer_remove(output, event.bytes, event.size);
    assert_true(frame_parse(event.bytes, event.size, &event.frame, &error) >= 0);
    return event;
}

static void every_key_arrives(void **state)
{
    int given[N_KEYS - 1];
    for (int i = 0; i < N_KEYS - 1; i++)
        given[i] = i;
    CLEANUP(input_frame_free) struct input_frame done = call(given, ARRAY_SIZE(given));
    for (int i = 0; i < N_KEYS - 1; i++) {
        const msgpack_object *value = frame_get(&done.frame.root, names[i]);
        assert_true(value && value->via.u64 == (uint64_t)i);
    }
    assert_null(frame_get(&done.frame.root, names[N_KEYS - 1]));
}

static void late_keys_are_checked(void **state)
{
    static const struct {
        int given[2];
        const char *message;
    } cases[] = {
        {{6, 135}, "wide needs exactly one of k70, k199"},
        {{70, 199}, "wide needs exactly one of k70, k199"},
        {{199, 199}, "k199 is given twice"},
        {{70, 130}, "k130 goes with k131"},
        {{199, 64}, "k199 does not go with k64"},
        {{70, 200}, "wide has no key 'k200'; see kvserved-protocol(7)"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(input_frame_free) struct input_frame event = call(cases[i].given, 2);
        const msgpack_object *message = frame_get(&event.frame.root, "message");
        assert_true(message && frame_is_string(message, cases[i].message));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_arrives),
        cmocka_unit_test(late_keys_are_checked),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
