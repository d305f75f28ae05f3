/*
 * A checkpoint: a model's keys and tensors, from a Hugging Face folder or from a GGUF file.
 *
 * For a multimodal folder, the checkpoint stands for the text model alone: its keys are those of
 * `text_config`, and tensors have the names that a text-only model would give them.
 * The checkpoint owns every tensor that it returns.
 */
#pragma once

#include "libkv/model/load/gguf_tensors.h"
#include "libkv/model/load/keys.h"
#include "libkv/model/load/safetensors.h"

struct checkpoint {
    char *keys_path; /* config.json, or the GGUF file that has the metadata */

    struct gguf_model *gguf; /* NULL for a folder */

    struct json_object *config;
    struct safetensors *safetensors;       /* NULL until checkpoint_map_safetensors() */
    const char *body_prefix, *head_prefix; /* what the files have for "model." and "lm_head." */

    /* What checkpoint_allocate() has returned. */
    void **derived;
    size_t n_derived, derived_capacity;
};

/* Reads config.json only. Until the safetensors are mapped, a tensor is a shape without data. */
int checkpoint_open_folder(const char *folder, struct checkpoint **out, struct error *error);
int checkpoint_map_safetensors(struct checkpoint *checkpoint, const char *folder,
                               struct error *error);

/* `path` is the model's file, or any of its shards. */
int checkpoint_open_gguf(const char *path, struct checkpoint **out, struct error *error);

void checkpoint_close(struct checkpoint *checkpoint);
DEFINE_CLEANUP(struct checkpoint *, checkpoint_close)

/* The reader borrows from the checkpoint. It has no `gguf_prefix` yet. */
struct key_reader checkpoint_keys(const struct checkpoint *checkpoint, struct error *error);

/* Whether a folder's experts are in MXFP4, and so have a row for each output. */
bool checkpoint_is_mxfp4(const struct checkpoint *checkpoint);

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name);

/* The tensor `name`, which must have this shape. A 3-D tensor gives its matrices' rows in turn. */
int checkpoint_get(struct checkpoint *checkpoint, const char *name, struct stored_shape shape,
                   const struct tensor **out, struct error *error);

/* Zeroed memory that is freed with the checkpoint. */
void *checkpoint_allocate(struct checkpoint *checkpoint, size_t size);

/* A view of `n_rows` rows of a matrix. */
const struct tensor *checkpoint_slice_rows(struct checkpoint *checkpoint,
                                           const struct tensor *matrix, int first_row, int n_rows);

/* A view whose row i is the matrix's row rows[i]. `rows` must live as long as the checkpoint. */
const struct tensor *checkpoint_pick_rows(struct checkpoint *checkpoint,
                                          const struct tensor *matrix, const int32_t *rows,
                                          int n_rows);

/* A Q or K matrix, or its bias, with GGUF's interleaving of each head undone (see struct tensor).
 */
const struct tensor *checkpoint_deinterleave(struct checkpoint *checkpoint,
                                             const struct tensor *tensor, int head_dim);
