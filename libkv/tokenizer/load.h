/*
 * The stages of tokenizer_load, in the order that they run. The caller adds file names to errors.
 */
#pragma once

#include "libkv/tokenizer/builder.h"
#include "libkv/tokenizer/field.h"

struct load {
    struct tokenizer *tokenizer;
    struct json_object *root; /* tokenizer.json without its vocabulary and merges */
    bool has_template;        /* A TemplateProcessing step has decided whether there is a BOS. */
    struct error *error;
};

/* Reads the BPE model (vocabulary and merges) from the text of tokenizer.json, and sets `root`. */
int load_model(struct load *load, const struct buf *text);

/*
 * Changes `root` as the tokenizer's class in transformers would. `config` is tokenizer_config.json
 * and `model` is config.json; either may be NULL.
 */
int load_class(struct load *load, const struct json_object *config,
               const struct json_object *model);

/* Builds the normaliser, pre-tokenizer, decoder and post-processor from `root`. */
int load_steps(struct load *load);

/* Declares the added tokens of tokenizer.json. */
int load_added(struct load *load);

/*
 * Declares the added tokens of tokenizer_config.json (`config`) and special_tokens_map.json
 * (`map`), and sets BOS and EOS. Either file may be NULL.
 */
int load_config(struct load *load, struct json_object *config, struct json_object *map);
