/*
 * From a JSON Schema to the rules of a grammar.
 *
 * Every text of those validates, but not every value that validates has a text: there is one
 * layout, members come in the schema's order, and an object that names its members gets no others.
 */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"
#include "libkv/grammar/grammar.h"

struct compile_options {
    bool only_objects;
    struct buf *ignored; /* as for schemas_read */
    int64_t *work;       /* left for all the schemas of a grammar; it starts at COMPILE_WORK */
};

enum { COMPILE_WORK = 4 << 20 };

/* Returns the rule of the whole value. */
int32_t compile_schema(struct grammar *grammar, struct json_object *json,
                       struct compile_options options, struct error *error);
