#include "libkv/chat/preamble.h"

#include "libkv/chat/messages.h"

void preamble_free(struct preamble *preamble)
{
    json_object_put(TAKE(preamble->system));
    json_object_put(TAKE(preamble->examples));
}

/* Threads share a model, and json-c's reference counts are not atomic. */
static void add_copy(struct json_object *array, struct json_object *message)
{
    struct json_object *copy = NULL;
    json_object_deep_copy(message, &copy, NULL);
    json_object_array_add(array, copy);
}

void preamble_insert(const struct preamble *preamble, struct json_object *messages)
{
    CLEANUP(json_object_putp) struct json_object *all = json_object_new_array();
    size_t next = 0;
    while (messages_instruct(messages, next))
        messages_add_shared(all, messages, next++);
    if (next == 0 && preamble->system)
        add_copy(all, preamble->system);
    for (size_t i = 0; i < json_length(preamble->examples); i++)
        add_copy(all, json_object_array_get_idx(preamble->examples, i));
    while (next < json_length(messages))
        messages_add_shared(all, messages, next++);
    messages_replace(messages, all);
}
