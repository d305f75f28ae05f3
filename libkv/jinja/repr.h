/*
 * Values as text, as Python writes them. An escape sequence has the origin of the character that it
 * stands for. Quotes, brackets and commas are never trusted.
 */
#pragma once

#include "libkv/jinja/value.h"

/* Python's str() and repr(). */
struct str *repr_str(struct vm *vm, struct value value);
void repr_add(struct str_builder *out, struct value value);

/* The value as a Markup string: escaped for HTML, unless it is Markup already. */
struct value repr_escape(struct vm *vm, struct value value);

struct repr_json_style {
    const struct str *indent; /* or NULL, for one line */
    const struct str *comma, *colon;
    bool ensure_ascii, sort_keys;
};

/*
 * Python's json.dumps(). This does not use common/base/json_writer.h, because it must keep each
 * byte's origin and charge the step budget.
 */
void repr_add_json(struct str_builder *out, struct value value,
                   const struct repr_json_style *style);
