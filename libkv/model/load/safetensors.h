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

/* A tensor of any type, as a header describes it. */
struct raw_tensor {
    char *name, *dtype;
    const char *path;
    const void *data;
    size_t size;
    int n_dims, sides[4]; /* From the last. A side is 1 if it is absent, and 0 if it is bad. */
    struct tensor floats; /* without data, unless it has floats in up to three dimensions */
};

/* The tensor `name`, or NULL. It lives until the close. */
const struct raw_tensor *safetensors_find(const struct safetensors *files, const char *name);
bool safetensors_has(const struct safetensors *files, const char *name);

/* The tensor `name`, which must have this shape; a vector is one row. It lives until the close. */
int safetensors_get(const struct safetensors *files, const char *name, struct stored_shape shape,
                    const struct tensor **out, struct error *error);
