#include "libkv/model/load/scaled.h"

#include <errno.h>

#include "common/base/alloc.h"

enum { FP8_BLOCK = 128, BLOCK_MAX = 1 << 20 };

static bool string_is(const struct json_object *object, const char *key, const char *value)
{
    return strcmp(json_get_string(object, key) ?: "", value) == 0;
}

enum scaled_method scaled_method(const struct json_object *quantisation)
{
    if (!quantisation)
        return SCALED_NONE;
    if (string_is(quantisation, "quant_method", "mxfp4"))
        return SCALED_MXFP4;
    /* Transforms are rotations, which the activations would need too. */
    const struct json_object *transforms = json_get(quantisation, "transform_config");
    bool is_compressed = string_is(quantisation, "quant_method", "compressed-tensors") &&
                         string_is(quantisation, "format", "float-quantized") &&
                         !json_get(transforms, "config_groups");
    return is_compressed || string_is(quantisation, "quant_method", "fp8") ? SCALED_FP8
                                                                           : SCALED_UNSUPPORTED;
}

static const struct raw_tensor *find(const struct safetensors *files, const char *name,
                                     const char *suffix)
{
    CLEANUP(freep) char *whole = xasprintf("%s%s", name, suffix);
    return safetensors_find(files, whole);
}

bool scaled_has(const struct safetensors *files, const char *name)
{
    const struct raw_tensor *raw = find(files, name, "");
    return raw ? strcmp(raw->dtype, "F8_E4M3") == 0 : find(files, name, "_blocks") != NULL;
}

/* Whether a tensor of bytes has `shape`, with each item of that being `item_bytes` bytes. */
static bool has_bytes(const struct raw_tensor *raw, struct stored_shape shape, int item_bytes)
{
    const int *sides = raw->sides + (item_bytes > 1);
    uint64_t n_rows = (uint64_t)shape.n_matrices * shape.n_rows;
    return shapes_are_equal((struct stored_shape){sides[2], sides[1], sides[0]}, shape) &&
           n_rows < INT32_MAX && n_rows * shape.n_columns * item_bytes == raw->size;
}

static int get_mxfp4(const struct safetensors *files, const char *name, struct stored_shape shape,
                     struct tensor *out, struct error *error)
{
    const struct raw_tensor *codes = find(files, name, "_blocks");
    const struct raw_tensor *scales = find(files, name, "_scales");
    struct stored_shape blocks = {shape.n_matrices, shape.n_rows, shape.n_columns / Q8_BLOCK};
    if (!scales || shape.n_columns % Q8_BLOCK || !has_bytes(codes, blocks, Q8_BLOCK / 2) ||
        !has_bytes(scales, blocks, 1))
        return error_set(error, EINVAL,
                         "%s lacks MXFP4 blocks and scales for %s of the shape that config.json "
                         "gives, %s",
                         codes->path, name, SHAPE_TEXT(shape));
    out->data = codes->data;
    out->format = FORMAT_MXFP4;
    out->encoding = ENCODING_MXFP4;
    out->scales = (struct tensor_scales){scales->data, .matrix_rows = shape.n_rows, .block_rows = 1,
                                         .block_columns = Q8_BLOCK};
    return 0;
}

static int block_side(const struct json_object *quantisation, size_t i)
{
    struct json_object *sides = json_get(quantisation, "weight_block_size");
    int side =
        json_length(sides) == 2 ? json_object_get_int(json_object_array_get_idx(sides, i)) : 0;
    return side > 0 && side < BLOCK_MAX ? side : FP8_BLOCK;
}

/* Finds what one scale covers: a block, a row, a matrix, or the whole tensor. */
static bool fit_scales(const struct json_object *quantisation, struct stored_shape shape,
                       const struct tensor *scales, struct tensor_scales *out)
{
    const int n_rows = shape.n_rows, n_columns = shape.n_columns, all = shape.n_matrices * n_rows;
    const struct tensor_scales candidates[] = {
        {scales->data, scales->format, n_rows, block_side(quantisation, 0),
         block_side(quantisation, 1), 0},
        {scales->data, scales->format, n_rows, 1, n_columns, 0},
        {scales->data, scales->format, n_rows, n_rows, n_columns, 0},
        {scales->data, scales->format, all, all, n_columns, 0},
    };
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        *out = candidates[i];
        int down = all / out->matrix_rows * DIV_UP(out->matrix_rows, out->block_rows);
        int across = DIV_UP(n_columns, out->block_columns);
        if ((scales->n_rows == down && scales->n_columns == across) ||
            (across == 1 && scales->n_rows == 1 && scales->n_columns == down))
            return true;
    }
    return false;
}

static int get_fp8(const struct safetensors *files, const struct json_object *quantisation,
                   const char *name, struct stored_shape shape, struct tensor *out,
                   struct error *error)
{
    const struct raw_tensor *codes = find(files, name, "");
    if (!has_bytes(codes, shape, 1))
        return error_set(error, EINVAL, "%s holds %s in another shape than config.json gives, %s",
                         codes->path, name, SHAPE_TEXT(shape));
    /* Both multiply the codes, whatever the first one's name suggests. */
    const struct raw_tensor *scales =
        find(files, name, "_scale_inv") ?: find(files, name, "_scale");
    if (!scales || !scales->floats.data)
        return error_set(error, EINVAL,
                         "%s holds %s in FP8, but no %s_scale_inv in BF16, F16 or F32", codes->path,
                         name, name);
    if (!fit_scales(quantisation, shape, &scales->floats, &out->scales))
        return error_set(error, EINVAL,
                         "%s has %d x %d scales for %s, which is %s; there must be one for each "
                         "block of weight_block_size, each row, or the whole matrix",
                         scales->path, scales->floats.n_rows, scales->floats.n_columns, name,
                         SHAPE_TEXT(shape));
    out->data = codes->data;
    out->encoding = ENCODING_FP8;
    return 0;
}

int scaled_get(const struct safetensors *files, const struct json_object *quantisation,
               const char *name, struct stored_shape shape, enum format float_format,
               struct tensor *out, struct error *error)
{
    *out = (struct tensor){.format = float_format, .n_columns = shape.n_columns, .mapped = true};
    int r = find(files, name, "") ? get_fp8(files, quantisation, name, shape, out, error)
                                  : get_mxfp4(files, name, shape, out, error);
    if (r >= 0)
        out->n_rows = shape.n_matrices * shape.n_rows;
    return r;
}
