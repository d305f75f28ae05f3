/*
 * One reader for a model's settings, whether they are in a JSON file or in a GGUF file's metadata.
 *
 * A key has a name in each format, so code that reads keys rarely needs to know the format. The
 * reader checks each value's type and range. It keeps the first failure, and a failed read returns
 * a harmless value, so a run of reads needs one check of `result` at its end.
 */
#pragma once

#include <errno.h>

#include "common/base/json.h"
#include "common/gguf/gguf.h"

/* A NULL name means that the format has no such key, and so a read gives the fallback. */
struct key {
    const char *json, *gguf;
    const char *json_section; /* the object that holds the key, or NULL for the top level */
    bool skips_zeros;         /* In GGUF's count for each layer, 0 marks a layer that has none. */
};

#define KEY(json_name, gguf_name) ((struct key){.json = (json_name), .gguf = (gguf_name)})
#define JSON_KEY(name) KEY(name, NULL)
#define GGUF_KEY(name) KEY(NULL, name)

struct key_reader {
    const char *source; /* starts each error message; usually the file's path */

    const struct json_object *json;
    const struct json_object *outer_json; /* a multimodal config, whose text_config is `json` */

    const struct gguf *gguf;     /* NULL for JSON */
    const char *gguf_prefix;     /* of every name, before a dot */
    struct buf *gguf_names_read; /* if not NULL, records the numbers read, for key_refuse() */

    struct error *error;
    int result;
};

/* Records -code, with the message after `source`, unless the reader has failed already. */
void key_fail(struct key_reader *reader, int code, const char *format, ...) PRINTF(3, 4);

/* The key's name in the reader's format, for a message. */
const char *key_name(const struct key_reader *reader, struct key key);

/* As a fallback, makes the key's absence a failure. */
#define KEY_REQUIRED NAN

/* A key that is absent, or is JSON's null, gives the fallback. A failed read gives `min`. */
double key_number(struct key_reader *reader, struct key key, double fallback, double min,
                  double max);
bool key_flag(struct key_reader *reader, struct key key, bool fallback);
const char *key_string(struct key_reader *reader, struct key key, const char *fallback);

/* For a setting in which 0 stands for the default. */
static inline double nonzero_or(double value, double fallback)
{
    return value != 0 ? value : fallback;
}

/* A whole number from 1 to `max`. GGUF may give it for each layer, which must then all agree. */
int key_count(struct key_reader *reader, struct key key, double fallback, int max);

/* For a key that GGUF may give as a list, with an entry for each layer. */
bool key_is_gguf_list(const struct key_reader *reader, struct key key);
double key_layer_number(struct key_reader *reader, struct key key, int layer, double fallback,
                        double min, double max);

/* A JSON list of exactly `n` numbers. Returns false, and leaves `out` alone, if there is none. */
bool key_list(struct key_reader *reader, struct key key, int n, double min, double max, float *out);

/* The key's JSON value, of any type; NULL if it is absent or null. */
struct json_object *key_json(const struct key_reader *reader, struct key key);

/* A key that would change the model's results, and that the engine cannot apply. */
struct unsupported_key {
    const char *json, *gguf;
    double neutral; /* the number at which the key changes nothing, or NAN; false counts as 0 */
};

/*
 * Fails if one of the `n` keys has a value that is neither neutral nor empty. A key in
 * `gguf_names_read` passes, since whoever read it has applied it.
 */
void key_refuse(struct key_reader *reader, const struct unsupported_key *keys, size_t n);
