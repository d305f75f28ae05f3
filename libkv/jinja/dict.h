/* Dictionaries that keep insertion order, as Python's do. Entries are never removed. */
#pragma once

#include "libkv/jinja/value.h"

struct dict_entry {
    struct value key, value;
};

struct dict {
    struct dict_entry *entries;
    size_t n, capacity;
    uint32_t *slots; /* hash table of entry index + 1, or 0; NULL while the dict is small */
    size_t n_slots;
};

struct dict *dict_new(struct vm *vm);
void dict_set(struct vm *vm, struct dict *dict, struct value key, struct value value);
void dict_set_name(struct vm *vm, struct dict *dict, const char *name, struct value value);
void dict_update(struct vm *vm, struct dict *dict, const struct dict *from);

/* Both look-ups return ABSENT for a missing key. */
struct value dict_get(struct vm *vm, const struct dict *dict, struct value key);
struct value dict_get_name(struct vm *vm, const struct dict *dict, const char *name);

/* `view` is VALUE_KEYS, VALUE_VALUES or VALUE_ITEMS. */
struct array *dict_view(struct vm *vm, const struct dict *dict, enum value_type view);
