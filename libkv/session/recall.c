#include "session/recall.h"

#include "base/alloc.h"
#include "model/messages.h"
#include "model/splice.h"
#include "model/tools.h"
#include "session/database.h"

void recall_free(struct recall *recall)
{
    for (size_t i = 0; i < recall->n; i++) {
        tokens_free(&recall->items[i].ids);
        json_object_put(recall->items[i].calls);
    }
    free(recall->items);
    *recall = (struct recall){0};
}

/* No pin's name has a control character. */
int64_t recall_owner(const char *key)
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
    json_spell(out, canonical);
}

static struct checksum digest_of(const struct model *model, size_t index,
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
static void restore_calls(struct json_object *calls, struct json_object *written)
{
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
    return memcmp(digest, &((const struct recollection *)item)->digest, sizeof(struct checksum));
}

void recall_apply(const struct recall *recall, const struct model *model,
                  struct json_object *messages)
{
    struct tools_budget budget = TOOLS_BUDGET;
    for (size_t i = 0; recall->n > 0 && i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (!messages_have_role(messages, i, "assistant"))
            continue;
        struct checksum digest = digest_of(model, i, message, &budget);
        const struct recollection *known =
            bsearch(&digest, recall->items, recall->n, sizeof *known, by_digest);
        if (known && model_has_tokens(model, &known->ids)) {
            restore_calls(json_get(message, "tool_calls"), known->calls);
            splice_mark(message, &known->ids);
        }
    }
}

void recall_load(struct store *store, int64_t owner, struct recall *out)
{
    CLEANUP(query_end)
    struct query query = QUERY(
        store_database(store),
        "SELECT digest, ids, calls FROM replies WHERE owner = ? ORDER BY digest", SQL_INT(owner));
    while (query_next(&query)) {
        size_t size;
        const void *bytes = query_blob(&query, 0, &size);
        struct recollection item = {0};
        if (size != sizeof item.digest)
            continue;
        memcpy(&item.digest, bytes, size);
        item.ids = query_tokens(&query, 1);
        bytes = query_blob(&query, 2, &size);
        if (bytes)
            json_parse(bytes, size, &item.calls, &(struct error){0});
        GROW(out->items, out->capacity, out->n + 1);
        out->items[out->n++] = item;
    }
}

void recall_hold(struct store *store, int64_t owner, const struct keys *pages, struct keys *orphans)
{
    EXECUTE(store_database(store),
            "INSERT OR REPLACE INTO cache_keys (id, recency) VALUES (?, (SELECT "
            "coalesce(max(recency), 0) + 1 "
            "FROM cache_keys))",
            SQL_INT(owner));
    store_hold(store, owner, pages, orphans);
    recall_trim(store, RECALL_KEYS_MAX, orphans);
}

void recall_add(struct store *store, int64_t owner, const struct model *model, size_t index,
                struct json_object *message, const struct tokens *ids)
{
    struct tokens body = model_without_end(model, *ids);
    struct checksum digest = digest_of(model, index, message, &TOOLS_BUDGET);
    struct json_object *calls = json_get(message, "tool_calls");
    CLEANUP(buf_free) struct buf blob = database_blob_of(&body);
    EXECUTE(store_database(store), "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)",
            SQL_INT(owner), SQL_BLOB(&digest, sizeof digest), SQL_BLOB(blob.data, blob.size),
            SQL_TEXT(calls ? transcript_text_of(calls, &(size_t){0}) : NULL));
    EXECUTE(store_database(store),
            "DELETE FROM replies WHERE rowid IN (SELECT place FROM (SELECT rowid AS place,"
            " sum(64 + coalesce(length(ids), 0) + coalesce(length(calls), 0)) OVER (ORDER BY rowid "
            "DESC) AS total"
            " FROM replies WHERE owner = ?) WHERE total > ?)",
            SQL_INT(owner), SQL_INT(RECALL_BYTES_MAX));
}

void recall_trim(struct store *store, int n_kept, struct keys *orphans)
{
    struct database *db = store_database(store);
    int64_t owner;
    while ((owner = query_number(
                QUERY(db, "SELECT id FROM cache_keys ORDER BY recency DESC LIMIT 1 OFFSET ?",
                      SQL_INT(n_kept))))) {
        EXECUTE(db, "DELETE FROM cache_keys WHERE id = ?", SQL_INT(owner));
        EXECUTE(db, "DELETE FROM replies WHERE owner = ?", SQL_INT(owner));
        store_hold(store, owner, &(struct keys){0}, orphans);
    }
}
