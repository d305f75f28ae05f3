#include "libkv/session/reply_cache.h"

#include "common/base/alloc.h"
#include "libkv/chat/messages.h"
#include "libkv/chat/splice.h"
#include "libkv/chat/tools.h"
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

/* No pin's name has a control character. */
int64_t reply_cache_owner(const char *key)
{
    CLEANUP(freep) char *name = xasprintf("\n%s", key);
    return store_pin_id(name);
}

static void spell_call(struct buf *out, struct json_object *call, struct tools_budget *budget)
{
    struct json_object *given = json_get(tools_function(call), "arguments");
    CLEANUP(json_object_putp)
    struct json_object *parsed =
        json_object_is_type(given, json_type_string)
            ? tools_parse_arguments(json_object_get_string(given),
                                    json_object_get_string_len(given), budget)
            : NULL;
    CLEANUP(json_object_putp)
    struct json_object *canonical = tools_canonical(parsed ?: given, NULL, budget);
    buf_printf(out, "%s\n", tools_name(call));
    json_append(out, canonical, JSON_PYTHON);
}

static struct checksum digest_of(const struct chat_model *model, size_t index,
                                 struct json_object *message, struct tools_budget *budget)
{
    struct json_object *content = json_get(message, "content"),
                       *calls = json_get(message, "tool_calls");
    if (json_length(content) == 1)
        content = json_get(json_object_array_get_idx(content, 0), "text");
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "%s %zu %zu\n", model->tokenizer_fingerprint.text, index, json_length(calls));
    for (size_t i = 0; i < json_length(calls); i++)
        spell_call(&text, json_object_array_get_idx(calls, i), budget);
    buf_add(&text, json_object_get_string(content), json_object_get_string_len(content));
    return checksum_extend((struct checksum){0}, text.data, text.size);
}

/* The arguments are equal but for their order, and the spelling of numbers. */
static void restore_calls(struct json_object *calls, const char *text)
{
    CLEANUP(json_object_putp) struct json_object *written = NULL;
    if (text)
        json_parse(text, strlen(text), &written, &(struct error){0});
    for (size_t i = 0; i < MIN(json_length(calls), json_length(written)); i++) {
        struct json_object *function = tools_function(json_object_array_get_idx(calls, i));
        struct json_object *own = tools_function(json_object_array_get_idx(written, i));
        if (json_object_is_type(function, json_type_object))
            json_object_object_add(function, "arguments",
                                   json_object_get(json_get(own, "arguments")));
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
                       struct json_object *messages)
{
    struct tools_budget budget = TOOLS_BUDGET;
    for (size_t i = 0; reply_cache->n > 0 && i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (!messages_have_role(messages, i, "assistant"))
            continue;
        struct checksum digest = digest_of(model, i, message, &budget);
        struct cached_reply *known = reply_cache_find(reply_cache, &digest);
        if (known && chat_model_has_tokens(model, &known->ids)) {
            restore_calls(json_get(message, "tool_calls"), known->calls);
            splice_mark(message, &known->ids);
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
                                    struct json_object *message, const struct tokens *ids)
{
    struct tokens body = chat_model_strip_end(model, *ids);
    struct json_object *calls = json_get(message, "tool_calls");
    struct cached_reply item = {
        .digest = digest_of(model, index, message, &TOOLS_BUDGET),
        .calls = calls ? xstrdup(transcript_text_of(calls, &(size_t){0})) : NULL,
    };
    for (size_t i = 0; i < body.n; i++)
        tokens_add(&item.ids, body.ids[i]);
    return item;
}
