/* A model folder's safetensors files, mapped into memory, with every header checked. */
#pragma once

#include "common/base/error.h"
#include "kernels/ir/tensor.h"
#include "libkv/model/load/shape.h"

struct safetensors;

/* Opens folder/model.safetensors, or else the shards that its index names. */
int safetensors_open(const char *folder, struct safetensors **out, struct error *error);
void safetensors_close(struct safetensors *files);
DEFINE_CLEANUP(struct safetensors *, safetensors_close)

bool safetensors_has(const struct safetensors *files, const char *name);

/* The tensor `name`, which must have this shape; a vector is one row. It lives until the close. */
int safetensors_get(const struct safetensors *files, const char *name, struct stored_shape shape,
                    const struct tensor **out, struct error *error);
