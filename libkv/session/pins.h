/*
 * Pins in the store: prefixes whose pages stay in the pool, and are computed again after a restart.
 * store.h gives the rules for transactions.
 */
#pragma once

#include "common/base/json.h"
#include "libkv/session/store.h"

/* The struct owns its strings. */
struct stored_pin {
    int64_t id; /* as an owner of pages */
    char *name;
    char *model;     /* NULL stands for the default */
    bool is_session; /* A pinned session, which only store_list_pins gives. */
    int n_tokens;
    int64_t expires_ms; /* 0 for never */
    bool published;
};

void stored_pin_free(struct stored_pin *pin);
bool stored_pin_has_expired(const struct stored_pin *pin);

int64_t store_pin_id(const char *name);

/* `input` is the request's description of the prefix. The store does not interpret it. */
void store_save_pin(struct store *store, const struct stored_pin *pin, struct json_object *input);

/* False if there is no such pin. The caller frees both results; `input` may be NULL. */
bool store_load_pin(struct store *store, const char *name, struct stored_pin *out,
                    struct json_object **input);
void store_remove_pin(struct store *store, const struct stored_pin *pin);

/* Fails with EDQUOT if there are now too many pins, pinned sessions included. */
void store_check_pins(struct store *store);

/* Pins and pinned sessions, by name. The caller frees each pin and the array. */
size_t store_list_pins(struct store *store, struct stored_pin **out);
