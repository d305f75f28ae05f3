/* Quantised safetensors, which keep a matrix's scales in a tensor of their own: FP8 and MXFP4. */
#pragma once

#include "common/base/json.h"
#include "libkv/model/load/safetensors.h"

enum scaled_method { SCALED_NONE, SCALED_FP8, SCALED_MXFP4, SCALED_UNSUPPORTED };

/* `quantisation` is config.json's quantization_config, or NULL. */
enum scaled_method scaled_method(const struct json_object *quantisation);

/* Whether the files hold the tensor `name` in FP8, or as MXFP4 blocks. */
bool scaled_has(const struct safetensors *files, const char *name);

/*
 * Such a tensor, which must have this shape. MXFP4 stays MXFP4. FP8 is multiplied by its scales as
 * it is read, to give `float_format`.
 */
int scaled_get(const struct safetensors *files, const struct json_object *quantisation,
               const char *name, struct stored_shape shape, enum format float_format,
               struct tensor *out, struct error *error);
