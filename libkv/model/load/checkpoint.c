#include "libkv/model/load/checkpoint.h"

#include <dirent.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/catalog/variant.h"
#include "libkv/model/load/scaled.h"

/* A folder of GGUF files is not a model, since it may hold several. The error names the first. */
static void suggest_gguf(const char *folder, struct error *error)
{
    struct dirent **entries;
    int n = scandir(folder, &entries, NULL, alphasort);
    for (int i = n - 1; i >= 0; i--) {
        if (variant_is_file(entries[i]->d_name))
            error_format(error, "%s has no config.json; name one GGUF file, such as %s/%s", folder,
                         folder, entries[i]->d_name);
        free(entries[i]);
    }
    if (n >= 0)
        free(entries);
}

int checkpoint_open_folder(const char *folder, struct checkpoint **out, struct error *error)
{
    CLEANUP(checkpoint_closep) struct checkpoint *checkpoint = xcalloc(1, sizeof *checkpoint);
    int r = json_load_object(folder, "config.json", true, &checkpoint->config, error);
    if (r == -ENOENT)
        suggest_gguf(folder, error);
    if (r < 0)
        return r;
    checkpoint->keys_path = xasprintf("%s/config.json", folder);
    *out = TAKE(checkpoint);
    return 0;
}

int checkpoint_map_safetensors(struct checkpoint *checkpoint, const char *folder,
                               struct error *error)
{
    /* A text-only model; then the two ways in which transformers saves a multimodal one. */
    static const struct {
        const char *body, *head;
    } layouts[] = {
        {"model.", "lm_head."},
        {"model.language_model.", "lm_head."},
        {"language_model.model.", "language_model.lm_head."},
    };
    int r = safetensors_open(folder, &checkpoint->safetensors, error);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(layouts); i++) {
        CLEANUP(freep) char *final_norm = xasprintf("%snorm.weight", layouts[i].body);
        if (i == 0 || safetensors_has(checkpoint->safetensors, final_norm)) {
            checkpoint->body_prefix = layouts[i].body;
            checkpoint->head_prefix = layouts[i].head;
        }
    }
    return r;
}

int checkpoint_open_gguf(const char *path, struct checkpoint **out, struct error *error)
{
    CLEANUP(checkpoint_closep) struct checkpoint *checkpoint = xcalloc(1, sizeof *checkpoint);
    int r = gguf_model_open(path, &checkpoint->gguf, error);
    if (r < 0)
        return r;
    checkpoint->keys_path = xstrdup(gguf_model_keys(checkpoint->gguf)->path);
    *out = TAKE(checkpoint);
    return 0;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->n_derived; i++)
        free(checkpoint->derived[i]);
    free(checkpoint->derived);
    safetensors_close(checkpoint->safetensors);
    json_object_put(checkpoint->config);
    gguf_model_close(checkpoint->gguf);
    free(checkpoint->keys_path);
    free(checkpoint);
}

struct key_reader checkpoint_keys(const struct checkpoint *checkpoint, struct error *error)
{
    /* A text model that was cut out of a multimodal one may have a text_config left over. */
    bool is_flat = json_get(checkpoint->config, "num_hidden_layers");
    const struct json_object *text_config =
        is_flat ? NULL : json_get(checkpoint->config, "text_config");
    return (struct key_reader){
        .source = checkpoint->keys_path,
        .json = text_config ?: checkpoint->config,
        .outer_json = text_config ? checkpoint->config : NULL,
        .gguf = checkpoint->gguf ? gguf_model_keys(checkpoint->gguf) : NULL,
        .error = error,
    };
}

/* The name that the safetensors files have for a text-only model's tensor. The caller frees it. */
static char *stored_name(const struct checkpoint *checkpoint, const char *name)
{
    bool is_head = strncmp(name, "lm_head.", strlen("lm_head.")) == 0;
    return xasprintf("%s%s", is_head ? checkpoint->head_prefix : checkpoint->body_prefix,
                     strchr(name, '.') + 1);
}

static const struct json_object *quantisation_of(const struct checkpoint *checkpoint)
{
    const struct json_object *config = checkpoint->config;
    return json_get(config, "quantization_config")
               ?: json_get(json_get(config, "text_config"), "quantization_config");
}

bool checkpoint_is_mxfp4(const struct checkpoint *checkpoint)
{
    return scaled_method(quantisation_of(checkpoint)) == SCALED_MXFP4;
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name)
{
    if (checkpoint->gguf)
        return gguf_model_find(checkpoint->gguf, name);
    CLEANUP(freep) char *stored = checkpoint->safetensors ? stored_name(checkpoint, name) : NULL;
    return stored && (safetensors_has(checkpoint->safetensors, stored) ||
                      scaled_has(checkpoint->safetensors, stored));
}

void *checkpoint_allocate(struct checkpoint *checkpoint, size_t size)
{
    GROW(checkpoint->derived, checkpoint->derived_capacity, checkpoint->n_derived + 1);
    return checkpoint->derived[checkpoint->n_derived++] = xcalloc(1, size);
}

/* Keeps a copy of `tensor`, with `n_floats` of room after it. */
static struct tensor *derive(struct checkpoint *checkpoint, struct tensor tensor, int n_floats)
{
    struct tensor *copy = checkpoint_allocate(checkpoint, sizeof tensor + n_floats * sizeof(float));
    *copy = tensor;
    return copy;
}

static const char *dtype_in(const struct json_object *config)
{
    return json_get_string(config, "dtype") ?: json_get_string(config, "torch_dtype");
}

static enum format declared_format(const struct checkpoint *checkpoint)
{
    const struct json_object *config = checkpoint->config;
    const char *dtype = dtype_in(config) ?: dtype_in(json_get(config, "text_config")) ?: "";
    if (strcmp(dtype, "float32") == 0)
        return FORMAT_F32;
    return strcmp(dtype, "float16") == 0 ? FORMAT_F16 : FORMAT_BF16;
}

int checkpoint_get(struct checkpoint *checkpoint, const char *name, struct stored_shape shape,
                   const struct tensor **out, struct error *error)
{
    if (checkpoint->gguf)
        return gguf_model_get(checkpoint->gguf, name, shape, out, error);
    if (checkpoint->safetensors) {
        CLEANUP(freep) char *stored = stored_name(checkpoint, name);
        if (!scaled_has(checkpoint->safetensors, stored))
            return safetensors_get(checkpoint->safetensors, stored, shape, out, error);
        struct tensor scaled;
        int r = scaled_get(checkpoint->safetensors, quantisation_of(checkpoint), stored, shape,
                           declared_format(checkpoint), &scaled, error);
        if (r >= 0)
            *out = derive(checkpoint, scaled, 0);
        return r;
    }
    bool is_mxfp4 = shape.n_matrices > 1 && checkpoint_is_mxfp4(checkpoint);
    struct tensor empty = {.format = is_mxfp4 ? FORMAT_MXFP4 : declared_format(checkpoint),
                           .n_rows = shape.n_matrices * shape.n_rows,
                           .n_columns = shape.n_columns};
    *out = derive(checkpoint, empty, 0);
    return 0;
}

const struct tensor *checkpoint_slice_rows(struct checkpoint *checkpoint,
                                           const struct tensor *matrix, int first_row, int n_rows)
{
    return derive(checkpoint, tensor_slice_rows(matrix, first_row, n_rows), 0);
}

const struct tensor *checkpoint_pick_rows(struct checkpoint *checkpoint,
                                          const struct tensor *matrix, const int32_t *rows,
                                          int n_rows)
{
    struct tensor *view = derive(checkpoint, *matrix, 0);
    view->row_map = rows;
    view->n_rows = n_rows;
    return view;
}

const struct tensor *checkpoint_deinterleave(struct checkpoint *checkpoint,
                                             const struct tensor *tensor, int head_dim)
{
    if (tensor->n_rows > 1) {
        struct tensor *view = derive(checkpoint, *tensor, 0);
        view->interleaved = head_dim;
        return view;
    }
    /* `interleaved` reorders rows, so a bias is read as a column into a copy. */
    int n = tensor->n_columns;
    CLEANUP(freep) float *stored = xcalloc(n, sizeof *stored);
    tensor_read_row(tensor, 0, stored);
    struct tensor column = {stored, FORMAT_F32, n, 1, .interleaved = head_dim};
    struct tensor *copy =
        derive(checkpoint, (struct tensor){.format = FORMAT_F32, .n_rows = 1, .n_columns = n}, n);
    float *values = (float *)(copy + 1);
    for (int i = 0; i < n; i++)
        tensor_read_row(&column, i, &values[i]);
    copy->data = values;
    return copy;
}
