#include "libkv/session/reply_cache.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/chat/arguments.h"
#include "libkv/chat/formats/tools.h"
#include "libkv/session/store.h"

void cached_reply_free(struct cached_reply *item)
{
    tokens_free(&item->ids);
    free(TAKE(item->calls));
}

void reply_cache_free(struct reply_cache *reply_cache)
{
    for (size_t i = 0; i < reply_cache->n; i++)
        cached_reply_free(&reply_cache->items[i]);
    free(reply_cache->items);
    *reply_cache = (struct reply_cache){0};
}

void reply_cache_add(struct reply_cache *reply_cache, const struct cached_reply *item)
{
    size_t place = reply_cache->n;
    while (place > 0 &&
           memcmp(&reply_cache->items[place - 1].digest, &item->digest, sizeof item->digest) > 0)
        place--;
    struct cached_reply copy = {.digest = item->digest,
                                .calls = item->calls ? xstrdup(item->calls) : NULL,
                                .used_ms = item->used_ms};
    for (size_t i = 0; i < item->ids.n; i++)
        tokens_add(&copy.ids, item->ids.ids[i]);
    if (place > 0 &&
        memcmp(&reply_cache->items[place - 1].digest, &item->digest, sizeof item->digest) == 0) {
        cached_reply_free(&reply_cache->items[--place]);
    } else {
        GROW(reply_cache->items, reply_cache->capacity, reply_cache->n + 1);
        memmove(&reply_cache->items[place + 1], &reply_cache->items[place],
                (reply_cache->n++ - place) * sizeof *reply_cache->items);
    }
    reply_cache->items[place] = copy;
}

/* The newline keeps a key's id apart from a pin's, whose name has no control character. */
int64_t reply_cache_owner(const char *key)
{
    CLEANUP(freep) char *name = xasprintf("\n%s", key);
    return store_owner_id(name, strlen(name));
}

static void add_canonical_call(struct buf *out, struct tool_call call,
                               struct arguments_budget *budget)
{
    CLEANUP(json_object_putp) struct json_object *parsed = NULL;
    if (json_object_is_type(call.arguments, json_type_string))
        parsed = arguments_parse(json_object_get_string(call.arguments),
                                 json_object_get_string_len(call.arguments), budget);
    CLEANUP(json_object_putp)
    struct json_object *canonical = arguments_canonical(parsed ?: call.arguments, NULL, budget);
    buf_printf(out, "%s\n", call.name);
    json_append(out, canonical, JSON_PYTHON);
}

/* Stores keep these digests, so the hashed bytes must never change. */
static struct checksum digest_of(const struct chat_model *model, size_t index,
                                 const struct message *message, struct arguments_budget *budget)
{
    struct text_view content = message->n_parts == 1 ? message_text(message, 0) : message->content;
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "%s %zu %zu\n", model->tokenizer_fingerprint.text, index, message->n_calls);
    for (size_t i = 0; i < message->n_calls; i++)
        add_canonical_call(&text, message_call(message, i), budget);
    buf_add(&text, content.bytes, content.size);
    return checksum_extend((struct checksum){0}, text.data, text.size);
}

/*
 * Gives the message's calls their arguments as the model wrote them. The digests match, so the
 * client's arguments differ at most in the order of members and the form of numbers.
 */
static void restore_arguments(struct message *message, const char *calls_text)
{
    CLEANUP(json_object_putp) struct json_object *calls = NULL;
    if (calls_text)
        json_parse(calls_text, strlen(calls_text), &calls, &(struct error){0});
    for (size_t i = 0; i < MIN(message->n_calls, json_length(calls)); i++) {
        struct json_object *function = tool_function(json_object_array_get_idx(calls, i));
        message_set_call_arguments(message, i, json_object_get(json_get(function, "arguments")));
    }
}

static int by_digest(const void *digest, const void *item)
{
    return memcmp(digest, &((const struct cached_reply *)item)->digest, sizeof(struct checksum));
}

struct cached_reply *reply_cache_find(const struct reply_cache *reply_cache,
                                      const struct checksum *digest)
{
    return reply_cache->n ? bsearch(digest, reply_cache->items, reply_cache->n,
                                    sizeof *reply_cache->items, by_digest)
                          : NULL;
}

void reply_cache_apply(const struct reply_cache *reply_cache, const struct chat_model *model,
                       struct messages *messages)
{
    struct arguments_budget budget = ARGUMENTS_BUDGET;
    for (size_t i = 0; reply_cache->n > 0 && messages && i < messages->n; i++) {
        struct message *message = &messages->items[i];
        if (message->role != ROLE_ASSISTANT)
            continue;
        struct checksum digest = digest_of(model, i, message, &budget);
        struct cached_reply *known = reply_cache_find(reply_cache, &digest);
        if (known && chat_model_has_tokens(model, &known->ids)) {
            restore_arguments(message, known->calls);
            message->ids = known->ids;
            known->is_applied = true;
        }
    }
}

void reply_cache_keep_applied(struct reply_cache *reply_cache)
{
    size_t n = 0;
    for (size_t i = 0; i < reply_cache->n; i++) {
        cached_reply_free(&reply_cache->items[i]);
        if (reply_cache->items[i].is_applied)
            reply_cache->items[n++] = reply_cache->items[i];
    }
    reply_cache->n = n;
}

size_t cached_reply_bytes(const struct cached_reply *item)
{
    return REPLY_CACHE_REPLY_OVERHEAD_BYTES + item->ids.n * sizeof *item->ids.ids +
           strlen(item->calls ?: "");
}

void key_summaries_free(struct key_summaries *keys)
{
    for (size_t i = 0; i < keys->n; i++) {
        free(keys->items[i].name);
        keys_free(&keys->items[i].pages);
    }
    free(keys->items);
}

struct cached_reply cached_reply_of(const struct chat_model *model, size_t index,
                                    const struct message *message, const struct tokens *ids)
{
    struct tokens body = chat_model_strip_end(model, *ids);
    struct cached_reply item = {
        .digest = digest_of(model, index, message, &ARGUMENTS_BUDGET),
        .calls = message_calls_to_string(message),
    };
    for (size_t i = 0; i < body.n; i++)
        tokens_add(&item.ids, body.ids[i]);
    return item;
}
