/*
 * Model families. A family is one file in this folder, and one row of the table in
 * libkv/model/Makefile.inc. docs/architecture.md walks through adding one.
 */
#pragma once

#include "libkv/model/arch/hparams.h"
#include "libkv/model/load/checkpoint.h"

struct builder;

struct family {
    const char *model_type;          /* in config.json, or in its text_config */
    const char *multimodal_type;     /* the model_type of a wrapper that may hold it, or NULL */
    const char *gguf_architecture;   /* NULL if GGUF stores it as another family */
    const char *ollama_architecture; /* Ollama's name, if that is another */

    bool gguf_interleaves_heads; /* The converter reorders Q's and K's rows; see struct tensor. */
    bool allows_partial_rope;
    struct hparam_defaults defaults;

    /* Amends what hparams_read() has read. It may be NULL. */
    void (*read_hparams)(struct key_reader *keys, struct hparams *hp);

    /* Adds the forward pass to the builder's program (builder.h, decoder.h). */
    void (*build)(struct builder *b);
};

/* A GGUF file without weights, of any architecture, gets only `n_vocab` and the longest context. */
int family_read_hparams(const struct checkpoint *checkpoint, struct hparams *out,
                        struct error *error);

struct build_options {
    int max_context; /* that the daemon will allow; it chooses LongRoPE's frequencies */
    int vocab_size;  /* the tokenizer's; further logits are padding */
};

/* Builds and checks the program, which borrows the checkpoint's tensors. Call it only once. */
int family_build(struct checkpoint *checkpoint, struct build_options options, struct program *out,
                 struct error *error);
