/*
 * Compiles a JSON Schema to the rules of a grammar.
 *
 * Every text that the grammar matches is valid under the schema, but the grammar matches only some
 * of the valid texts. It has one layout of white space (Python's), members come in the schema's
 * order, and an object that names its members gets no others.
 */
#pragma once

#include "common/base/buf.h"
#include "common/base/json.h"
#include "libkv/grammar/grammar.h"

struct compile_options {
    bool only_objects;   /* The value must be an object, whatever else the schema allows. */
    struct buf *ignored; /* See schemas_read. */
    int64_t *work;       /* the budget left for all schemas of a grammar; starts at COMPILE_WORK */
};

enum { COMPILE_WORK = 4 << 20 };

/* Returns the rule for the whole value, or a negative errno. */
int32_t compile_schema(struct grammar *grammar, struct json_object *json,
                       struct compile_options options, struct error *error);
