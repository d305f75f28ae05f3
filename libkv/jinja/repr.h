/*
 * Values as text, as Python writes them. An escape has the origin of the character that it stands
 * for; quotes, brackets and commas are never trusted.
 */
#pragma once

#include "libkv/jinja/value.h"

/* Python's str() and repr(). */
struct str *repr_str(struct vm *vm, struct value value);
void repr_add(struct str_builder *out, struct value value);

/* The value as markup: escaped for HTML, unless it is markup already. */
struct value repr_escape(struct vm *vm, struct value value);

struct repr_json_style {
    const struct str *indent; /* or NULL, for one line */
    const struct str *comma, *colon;
    bool ensure_ascii, sort_keys;
};

/* Python's json.dumps(). */
void repr_add_json(struct str_builder *out, struct value value,
                   const struct repr_json_style *style);
