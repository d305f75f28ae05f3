/*
 * Renders chat templates for test_template.py. Each line of stdin is a request, in JSON:
 *
 *   {folder, override?, messages, tools?, think?, now?, max_steps?, max_memory_bytes?, mentions?}
 *
 * and gets a line in answer: {text, trusted, mentions} with a digit of `trusted` for each byte, or
 * {stage, errno, error}. The work is done on a thread with the stack size of the daemon's threads.
 */
#include <pthread.h>
#include <stdio.h>

#include "libkv/chat/template_private.h"

enum { STACK_BYTES = 8 << 20 };

static void add_failure(struct json_writer *answer, const char *stage, int result,
                        const struct error *error)
{
    json_write_string(answer, "stage", stage);
    json_write_int(answer, "errno", -result);
    json_write_string(answer, "error", error->message);
}

/* Through a tree, since json_write_text would mend any invalid UTF-8, and so hide it from tests. */
static void add_bytes(struct json_writer *answer, const char *key, const struct buf *bytes)
{
    CLEANUP(json_object_putp)
    struct json_object *string = json_object_new_string_len(buf_string(bytes), (int)bytes->size);
    json_write_tree(answer, key, string);
}

static int64_t get_integer(struct json_object *request, const char *key, int64_t fallback)
{
    return json_get(request, key) ? json_object_get_int64(json_get(request, key)) : fallback;
}

static void serve(struct json_object *request, struct json_writer *answer)
{
    struct error error;
    CLEANUP(chat_template_freep) struct chat_template *chat = NULL;
    int r = chat_template_load(json_get_string(request, "folder"),
                               json_get_string(request, "override"), &chat, &error);
    if (r < 0) {
        add_failure(answer, "load", r, &error);
        return;
    }

    CLEANUP(chat_input_free) struct chat_input input = {0};
    r = chat_input_parse(&input, json_get(request, "messages"), json_get(request, "tools"), &error);
    if (r < 0) {
        add_failure(answer, "render", r, &error);
        return;
    }
    if (json_get(request, "think"))
        input.think = json_get_bool(request, "think", false) ? THINK_ON : THINK_OFF;
    struct vm_settings settings = chat_template_settings();
    settings.now = get_integer(request, "now", settings.now);
    settings.max_steps = get_integer(request, "max_steps", (int64_t)settings.max_steps);
    settings.max_memory_bytes =
        get_integer(request, "max_memory_bytes", (int64_t)settings.max_memory_bytes);

    CLEANUP(prompt_free) struct prompt prompt = {0};
    r = chat_template_render_with(chat, &input, &settings, &prompt, &error);
    if (r < 0) {
        add_failure(answer, "render", r, &error);
        return;
    }
    for (size_t i = 0; i < prompt.trusted.size; i++)
        prompt.trusted.data[i] += '0';
    add_bytes(answer, "text", &prompt.text);
    add_bytes(answer, "trusted", &prompt.trusted);
    const char *sought = json_get_string(request, "mentions");
    json_write_bool(answer, "mentions", sought && chat_template_mentions(chat, sought));
}

static void *serve_all(void *unused)
{
    CLEANUP(freep) char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        struct error error;
        CLEANUP(json_object_putp) struct json_object *request = NULL;
        CLEANUP(json_writer_free) struct json_writer answer = {0};
        json_begin_object(&answer, NULL);
        int r = json_parse(line, size, &request, &error);
        if (r < 0)
            add_failure(&answer, "request", r, &error);
        else
            serve(request, &answer);
        json_end_object(&answer);
        puts(answer.text.data);
        fflush(stdout);
    }
    return NULL;
}

int main(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    return pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, STACK_BYTES) ||
           pthread_create(&thread, &attributes, serve_all, NULL) || pthread_join(thread, NULL);
}
