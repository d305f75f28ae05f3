/* Threads may share a parsed template, because rendering never writes to it. Best under TSan. */
#include <pthread.h>
#include <stdio.h>

#include "libkv/chat/template_private.h"
#include "libkv/jinja/dict.h"
#include "tests/support/unit.h"

enum { N_THREADS = 4, N_RENDERINGS = 200 };

/* Takes the length of, or appends to, each kind of string constant that the parser makes. */
static const char source[] = "é{% set a = 'x' 'é' %}{{ a ~ id }}{{ id ~ a }}{{ a | length }}"
                             "{{ dict(clé=1) | first | length }}{{ 'añb'[1] }}";

struct worker {
    pthread_t thread;
    const struct template *template;
    char id;
    int n_right;
};

static void render_once(struct vm *vm, void *context)
{
    struct worker *worker = context;
    struct dict *inputs = dict_new(vm);
    dict_set_name(vm, inputs, "id", value_string(str_new(vm, &worker->id, 1, false)));
    char expected[32];
    const struct str *text = template_render(vm, worker->template, inputs);
    snprintf(expected, sizeof expected, "éxé%c%cxé23ñ", worker->id, worker->id);
    worker->n_right += str_is(text, expected);
}

static void *work(void *worker)
{
    for (int i = 0; i < N_RENDERINGS; i++) {
        struct error error;
        CLEANUP(vm_free) struct vm vm = {.settings = chat_template_settings()};
        vm_run(&vm, render_once, worker, &error);
    }
    return NULL;
}

static void threads_share_a_template(void **state)
{
    struct error error;
    CLEANUP(template_freep) struct template *template = NULL;
    assert_int_equal(template_parse(source, strlen(source), &template, &error), 0);

    struct worker workers[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) {
        workers[i] = (struct worker){.template = template, .id = (char)('a' + i)};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < N_THREADS; i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    for (int i = 0; i < N_THREADS; i++)
        assert_int_equal(workers[i].n_right, N_RENDERINGS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_template)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
