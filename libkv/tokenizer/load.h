/* The readers behind tokenizer_load, in the order that they run. Their errors name no file. */
#pragma once

#include "libkv/tokenizer/field.h"
#include "libkv/tokenizer/parts.h"

struct load {
    struct tokenizer *tokenizer;
    struct json_object *root; /* tokenizer.json without its vocabulary and merges */
    bool has_template;        /* The post-processor has said whether there is a BOS. */
    struct error *error;
};

/* Reads the model from the text of tokenizer.json, and sets `root`. */
int load_model(struct load *load, const struct buf *text);

/*
 * Changes `root` as the tokenizer's class in transformers would. `config` is tokenizer_config.json
 * and `model` is config.json; either may be NULL.
 */
int load_class(struct load *load, const struct json_object *config,
               const struct json_object *model);

/* The normaliser, pre-tokenizer, decoder and post-processor. */
int load_steps(struct load *load);

/* The added tokens of tokenizer.json. */
int load_added(struct load *load);

/* What tokenizer_config.json and special_tokens_map.json add. Either may be NULL. */
int load_config(struct load *load, struct json_object *config, struct json_object *map);
