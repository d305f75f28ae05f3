/*
 * The JSON reader, and accessors for the json-c trees that it builds. json_writer.h has the writer.
 *
 * A tree costs hundreds of times the bytes of its text, so every parse has limits. JSON null, like
 * an absent value, is a NULL pointer. The caller owns a parsed tree; accessors only borrow.
 */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"
#include "common/base/json_writer.h"

enum { JSON_DEPTH_MAX = 64, JSON_VALUES_MAX = 1 << 25, JSON_EMBEDDED_VALUES_MAX = 1 << 18 };

/* json-c takes about 100 bytes for a value and 800 for an object, however short their text. */
enum { JSON_OBJECT_SURCHARGE = 7 };

DEFINE_CLEANUP(struct json_object *, json_object_put)

struct json_limits {
    size_t max_bytes; /* at most INT_MAX; more text gives -EFBIG */
    int max_depth;    /* deeper nesting is a syntax error */

    /*
     * A budget of values, which several documents may share, or NULL for none. Before any tree is
     * built, each comma and opening bracket takes 1 from it. Exceeding it gives -E2BIG.
     */
    int64_t *n_values_left;
    int object_surcharge;   /* taken from the budget for each object, besides its bracket's 1 */
    bool counts_in_strings; /* commas and brackets inside strings are charged too */

    bool refuses_nul_in_key; /* json-c would silently cut the key off there */
};

/* Parses one whole document. A syntax error is -EINVAL, and gives the line and column. */
int json_parse_bounded(const char *text, size_t size, const struct json_limits *limits,
                       struct json_object **out, struct error *error);

/*
 * The default limits, JSON_DEPTH_MAX and JSON_VALUES_MAX, which suit the user's own files and the
 * program's own output. Text from the network or from another user needs a smaller budget.
 */
int json_parse(const char *text, size_t size, struct json_object **out, struct error *error);

/*
 * For JSON text inside a request's string, such as a schema or a tool call's arguments. Start
 * *n_values_left at JSON_EMBEDDED_VALUES_MAX. Refuses a NUL in a key.
 */
int json_parse_embedded(const char *text, size_t size, int64_t *n_values_left,
                        struct json_object **out, struct error *error);
/* Parses text that is part of the program, and so must be valid. */
struct json_object *json_literal(const char *text);

/* Parses a text file (file_read_text) of up to 256 MiB. A missing file is -ENOENT. */
int json_load(const char *path, struct json_object **out, struct error *error);

/* Loads folder/name, which must hold an object. A missing optional file leaves *out NULL. */
int json_load_object(const char *folder, const char *name, bool required, struct json_object **out,
                     struct error *error);

/* The incremental parser under json_parse_bounded, for one value that arrives in pieces. */
struct json_parser {
    struct json_tokener *tokener;
    struct json_object *value; /* set once the value is complete; TAKE it to keep it */
    const char *syntax_error;  /* the cause, once the status is JSON_MALFORMED */
    size_t n_bytes, max_bytes; /* consumed so far, and the limit */
};

enum json_status { JSON_COMPLETE, JSON_INCOMPLETE, JSON_MALFORMED, JSON_TOO_LONG };

/* Applies only max_bytes and max_depth, since the other limits need the whole text. */
void json_parser_init(struct json_parser *parser, const struct json_limits *limits);
void json_parser_free(struct json_parser *parser);

/* Consumes up to the end of the value or the error; `n_bytes` grows by the bytes consumed. */
enum json_status json_parser_feed(struct json_parser *parser, const char *text, size_t size);

/* Sets "invalid JSON at line L, column C: CAUSE" for a byte offset in `text`, and gives -EINVAL. */
int json_syntax_error(const char *text, size_t offset, const char *cause, struct error *error);

/* A member. NULL if `object` is not an object, or the member is absent or null. */
struct json_object *json_get(const struct json_object *object, const char *key);

/* The member if it has that type, or else NULL or the fallback. */
const char *json_get_string(const struct json_object *object, const char *key);
bool json_get_bool(const struct json_object *object, const char *key, bool fallback);

/* The length of an array; 0 for anything else. */
size_t json_length(const struct json_object *array);

bool json_is_number(const struct json_object *value);

/* A long double holds every int64, uint64 and double exactly. */
long double json_number(const struct json_object *value);

/* False if the tree holds NaN or infinity, which json-c accepts, or an integer that it clamped. */
bool json_is_exact(struct json_object *value);

/* Estimates the tree's size as text, in bytes, without writing it. */
size_t json_estimate_size(struct json_object *value);
