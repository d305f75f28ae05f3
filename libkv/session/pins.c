#include "libkv/session/pins.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "libkv/session/database.h"

int64_t store_pin_id(const char *name)
{
    return store_owner_id(name, strlen(name));
}

void stored_pin_free(struct stored_pin *pin)
{
    free(pin->name);
    free(pin->model);
    *pin = (struct stored_pin){0};
}

bool stored_pin_has_expired(const struct stored_pin *pin)
{
    return pin->expires_ms && pin->expires_ms <= clock_unix_ms();
}

void store_check_pins(struct store *store)
{
    struct database *db = store_database(store);
    enum { PINS_MAX = 256 };
    if (query_number(QUERY(
            db,
            "SELECT (SELECT count(*) FROM pins) + (SELECT count(*) FROM sessions WHERE pinned)")) >
        PINS_MAX)
        database_fail(db, EDQUOT, "you have %d pins, which is the most; see `kvctl cache list`",
                      PINS_MAX);
}

void store_save_pin(struct store *store, const struct stored_pin *pin, struct json_object *input)
{
    CLEANUP(freep) char *text = json_to_string(input, JSON_MINIMAL);
    EXECUTE(store_database(store), "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?, ?)",
            SQL_INT(pin->id), SQL_TEXT(pin->name), SQL_TEXT(pin->model), SQL_INT(pin->n_tokens),
            SQL_INT(pin->expires_ms), SQL_TEXT(text), SQL_INT(pin->published));
}

static struct stored_pin pin_of(const struct query *row)
{
    return (struct stored_pin){
        .id = query_int(row, 0),
        .name = xstrdup(query_text(row, 1) ?: ""),
        .model = query_text_copy(row, 2),
        .is_session = query_int(row, 3),
        .n_tokens = (int)query_int(row, 4),
        .expires_ms = query_int(row, 5),
        .published = query_int(row, 6),
    };
}

static struct json_object *input_of(const struct query *row, int column, const char *name)
{
    struct json_object *json;
    struct error error;
    size_t size;
    const char *text = query_blob(row, column, &size);
    if (json_parse(text ?: "", size, &json, &error) < 0)
        database_fail(row->database, EIO, "what is stored for '%s' is damaged: %s", name,
                      error.message);
    return json;
}

bool store_load_pin(struct store *store, const char *name, struct stored_pin *out,
                    struct json_object **input)
{
    CLEANUP(query_end)
    struct query query = QUERY(
        store_database(store),
        "SELECT id, name, model, 0, n_tokens, expires_ms, published, input FROM pins WHERE id = ?",
        SQL_INT(store_pin_id(name)));
    if (!query_next(&query))
        return false;
    *out = pin_of(&query);
    if (input)
        *input = input_of(&query, 7, name);
    return true;
}

void store_remove_pin(struct store *store, const struct stored_pin *pin)
{
    struct database *db = store_database(store);
    EXECUTE(db, "DELETE FROM pins WHERE id = ?", SQL_INT(pin->id));
    database_note_removal(db);
}

size_t store_list_pins(struct store *store, struct stored_pin **out)
{
    CLEANUP(query_end)
    struct query query =
        QUERY(store_database(store),
              "SELECT id, name, model, 0, n_tokens, expires_ms, published FROM pins UNION ALL"
              " SELECT id, name, model, 1, n_tokens, 0, 0 FROM sessions WHERE pinned"
              " ORDER BY name");
    size_t n = 0, capacity = 0;
    for (*out = NULL; query_next(&query); n++)
        GROW(*out, capacity, n + 1)[n] = pin_of(&query);
    return n;
}
