/*
 * A small dict is searched linearly, and a larger one through an open-addressing hash table. Every
 * probe is charged, so keys chosen to collide run into the step limit.
 */
#include "libkv/jinja/dict.h"

#include <math.h>

#include "common/base/random.h"
#include "libkv/jinja/array.h"

enum { SMALL_MAX = 8 };

struct dict *dict_new(struct vm *vm)
{
    return VM_NEW(vm, struct dict, .n = 0);
}

/* Equal keys have equal hashes, including 1, 1.0 and true. */
static uint64_t hash(struct vm *vm, struct value key)
{
    uint64_t sum = 0;
    if (key.type == VALUE_STRING) {
        vm_charge(vm, key.string->size / 8);
        for (size_t i = 0; i < key.string->size; i++)
            sum = (sum ^ (unsigned char)key.string->bytes[i]) * 0x100000001b3;
    } else if (value_is_number(key)) {
        double magnitude = fabs(value_as_float(vm, key));
        memcpy(&sum, &magnitude, sizeof sum);
    } else if (key.type == VALUE_TUPLE) {
        vm_enter(vm);
        vm_charge(vm, key.array->n);
        for (size_t i = 0; i < key.array->n; i++)
            sum = sum * 31 + hash(vm, array_at(key.array, i));
        vm_leave(vm);
    }
    return random_mix(sum);
}

static uint32_t *find_slot(struct vm *vm, const struct dict *dict, struct value key)
{
    for (uint64_t i = hash(vm, key);; i++) {
        uint32_t *slot = &dict->slots[i & (dict->n_slots - 1)];
        if (!*slot || value_equal(vm, dict->entries[*slot - 1].key, key))
            return slot;
    }
}

static struct dict_entry *find(struct vm *vm, const struct dict *dict, struct value key)
{
    if (key.type == VALUE_LIST || key.type == VALUE_DICT)
        vm_fail(vm, "a %s cannot be a key", value_type_name(key));
    if (dict->slots) {
        uint32_t slot = *find_slot(vm, dict, key);
        return slot ? &dict->entries[slot - 1] : NULL;
    }
    for (size_t i = 0; i < dict->n; i++) {
        struct value other = dict->entries[i].key;
        if (key.type == VALUE_STRING && other.type == VALUE_STRING &&
            key.string->size != other.string->size)
            continue;
        if (value_equal(vm, other, key))
            return &dict->entries[i];
    }
    return NULL;
}

void dict_set(struct vm *vm, struct dict *dict, struct value key, struct value value)
{
    struct dict_entry *entry = find(vm, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    VM_GROW(vm, dict->entries, dict->n, dict->capacity);
    dict->entries[dict->n++] = (struct dict_entry){key, value};
    if (dict->n <= SMALL_MAX)
        return;

    size_t n_indexed = dict->n - 1;
    if (dict->n_slots < 2 * dict->capacity) {
        dict->n_slots = 2 * dict->capacity; /* a power of two, as vm_grow only doubles */
        dict->slots = vm_alloc(vm, dict->n_slots, sizeof *dict->slots);
        memset(dict->slots, 0, dict->n_slots * sizeof *dict->slots);
        n_indexed = 0;
    }
    for (size_t i = n_indexed; i < dict->n; i++)
        *find_slot(vm, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

void dict_set_name(struct vm *vm, struct dict *dict, const char *name, struct value value)
{
    dict_set(vm, dict, value_string(str_new(vm, name, strlen(name), false)), value);
}

void dict_update(struct vm *vm, struct dict *dict, const struct dict *from)
{
    for (size_t i = 0; i < from->n; i++)
        dict_set(vm, dict, from->entries[i].key, from->entries[i].value);
}

struct value dict_get(struct vm *vm, const struct dict *dict, struct value key)
{
    const struct dict_entry *entry = find(vm, dict, key);
    return entry ? entry->value : ABSENT;
}

struct value dict_get_name(struct vm *vm, const struct dict *dict, const char *name)
{
    return dict_get(vm, dict, value_string(&(struct str){.bytes = name, .size = strlen(name)}));
}

struct array *dict_view(struct vm *vm, const struct dict *dict, enum value_type view)
{
    struct array *array = array_new(vm, dict->n);
    for (size_t i = 0; i < dict->n; i++) {
        const struct dict_entry *entry = &dict->entries[i];
        if (view == VALUE_ITEMS)
            array_add(vm, array, array_pair(vm, entry->key, entry->value));
        else
            array_add(vm, array, view == VALUE_KEYS ? entry->key : entry->value);
    }
    return array;
}
