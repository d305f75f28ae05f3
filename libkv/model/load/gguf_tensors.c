#include "libkv/model/load/gguf_tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "common/base/buf.h"
#include "common/base/machine.h"
#include "libkv/model/load/gguf_shards.h"

enum { SIDE_MAX = 1 << 30, NVFP4_BLOCK = 64 };

struct entry {
    const struct gguf_tensor *info;
    const struct gguf *file;
    struct tensor tensor; /* without data unless its format and dimensions are supported */
    bool is_used;
    struct tensor *scaled; /* the NVFP4 tensor whose factors these are, or NULL */
};

struct gguf_model {
    struct shards shards;
    struct entry *entries; /* sorted by name */
    size_t n_entries;
};

/* The format of one of ggml's types, or N_FORMATS for a type that is not supported. */
static int format_of(uint32_t type)
{
    int format = 0;
    while (format < N_FORMATS && strcasecmp(gguf_type_name(type) ?: "", format_name(format)) != 0)
        format++;
    return format;
}

static int locate(struct entry *entry, struct error *error)
{
    const struct gguf *file = entry->file;
    const struct gguf_tensor *info = entry->info;
    uint64_t n_columns = info->dims[0], n_rows = info->dims[1] * info->dims[2];
    int format = format_of(info->type);
    if (format == N_FORMATS || info->dims[3] != 1)
        return 0;
    bool is_nvfp4 = format == FORMAT_NVFP4;
    if (info->dims[1] >= SIDE_MAX || info->dims[2] >= SIDE_MAX || n_rows == 0 ||
        n_rows >= SIDE_MAX || n_columns == 0 || n_columns >= SIDE_MAX ||
        n_columns % (is_nvfp4 ? NVFP4_BLOCK : format_shape(format).block) ||
        info->offset > INT64_MAX)
        return error_set(error, EINVAL, "%s is damaged: %.100s has an impossible shape or place",
                         file->path, info->name);

    uint64_t start = file->data_start + info->offset;
    uint64_t end = start + n_rows * format_row_bytes(format, (int)n_columns);
    if (end > file->size)
        return error_set(error, EINVAL,
                         "%s is truncated: it has %zu bytes, and %.100s ends at %" PRIu64
                         "; download it again",
                         file->path, file->size, info->name, end);
    entry->tensor = (struct tensor){
        file->bytes + start, format,
        (int)n_rows,         (int)n_columns,
        .mapped = true,      .encoding = is_nvfp4 ? ENCODING_NVFP4 : ENCODING_PLAIN};
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->info->name, ((const struct entry *)b)->info->name);
}

static struct entry *find(const struct gguf_model *model, const char *name)
{
    struct entry key = {.info = &(struct gguf_tensor){.name = (char *)name}};
    return bsearch(&key, model->entries, model->n_entries, sizeof key, by_name);
}

/* Takes the tensor that has `suffix` in place of the last part of another's name, if any has. */
static struct entry *take_sibling(struct gguf_model *model, const char *name, const char *suffix)
{
    const char *dot = strrchr(name, '.');
    CLEANUP(freep) char *sibling = xasprintf("%.*s%s", dot ? (int)(dot - name) : 0, name, suffix);
    struct entry *entry = find(model, sibling);
    if (entry)
        entry->is_used = true;
    return entry;
}

/*
 * Beside an NVFP4 X.weight, X.scale has a factor for each matrix. X.input_scale serves only engines
 * that round activations to FP4.
 */
static int add_factors(struct gguf_model *model, struct entry *weight, struct error *error)
{
    take_sibling(model, weight->info->name, ".input_scale");
    struct entry *entry = take_sibling(model, weight->info->name, ".scale");
    if (!entry)
        return 0;
    struct tensor *factors = &entry->tensor, *tensor = &weight->tensor;
    if (!factors->data || format_is_quantised(factors->format) ||
        (uint64_t)factors->n_rows * factors->n_columns != weight->info->dims[2])
        return error_set(error, EINVAL, "%s is damaged: %.100s must have one float for each matrix",
                         entry->file->path, entry->info->name);
    int n_rows = (int)weight->info->dims[1];
    tensor->scales = (struct tensor_scales){factors->data, factors->format,   n_rows,
                                            n_rows,        tensor->n_columns, 0};
    entry->scaled = tensor;
    return 0;
}

static int add_entries(struct gguf_model *model, const struct gguf *file, struct error *error)
{
    model->entries = xreallocarray(model->entries, model->n_entries + file->n_tensors + 1,
                                   sizeof *model->entries);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < file->n_tensors; i++) {
        model->entries[model->n_entries] = (struct entry){.info = &file->tensors[i], .file = file};
        r = locate(&model->entries[model->n_entries++], error);
    }
    return r;
}

int gguf_model_open(const char *path, struct gguf_model **out, struct error *error)
{
    CLEANUP(gguf_model_closep) struct gguf_model *model = xcalloc(1, sizeof *model);
    int r = shards_open(path, &model->shards, error);
    if (r < 0)
        return r;
    for (int i = 0; i < model->shards.n; i++)
        if ((r = add_entries(model, model->shards.files[i], error)) < 0)
            return r;
    if (model->n_entries > 0)
        qsort(model->entries, model->n_entries, sizeof *model->entries, by_name);
    for (size_t i = 1; i < model->n_entries; i++)
        if (by_name(&model->entries[i - 1], &model->entries[i]) == 0)
            return error_set(error, EINVAL, "%s is damaged: it has the tensor %.100s twice", path,
                             model->entries[i].info->name);
    for (struct entry *it = model->entries; it < model->entries + model->n_entries; it++)
        if (it->tensor.encoding == ENCODING_NVFP4 && (r = add_factors(model, it, error)) < 0)
            return r;
    *out = TAKE(model);
    return 0;
}

void gguf_model_close(struct gguf_model *model)
{
    if (!model)
        return;
    free(model->entries);
    shards_free(&model->shards);
    free(model);
}

const struct gguf *gguf_model_keys(const struct gguf_model *model)
{
    return model->shards.files[0];
}

bool gguf_model_has_weights(const struct gguf_model *model)
{
    return model->n_entries > 0;
}

const struct gguf_tensor *gguf_model_find(const struct gguf_model *model, const char *name)
{
    const struct entry *entry = find(model, name);
    return entry ? entry->info : NULL;
}

static int refuse_type(const struct entry *entry, struct error *error)
{
    char number[32];
    snprintf(number, sizeof number, "type %u", entry->info->type);
    CLEANUP(buf_free) struct buf supported = {0};
    for (uint32_t type = 0; type < GGUF_N_TYPES; type++)
        if (format_of(type) < N_FORMATS)
            buf_printf(&supported, " %s", gguf_type_name(type));
    return error_set(error, ENOTSUP,
                     "%s holds %s as %s, which is not supported; these are:%s. Use another of the "
                     "model's files, such as Q4_K_M",
                     entry->file->path, entry->info->name,
                     gguf_type_name(entry->info->type) ?: number, supported.data);
}

int gguf_model_get(struct gguf_model *model, const char *name, struct stored_shape shape,
                   const struct tensor **out, struct error *error)
{
    struct entry *entry = find(model, name);
    if (!entry)
        return error_set(error, EINVAL, "%s lacks the tensor %s", gguf_model_keys(model)->path,
                         name);
    const struct tensor *tensor = &entry->tensor;
    if (format_of(entry->info->type) == N_FORMATS)
        return refuse_type(entry, error);
    if (!tensor->data)
        return error_set(error, EINVAL, "%s holds %s in %d dimensions, which is too many",
                         entry->file->path, name, entry->info->n_dims);
    const uint64_t *dims = entry->info->dims;
    struct stored_shape stored = {(int)dims[2], (int)dims[1], (int)dims[0]};
    if (!shapes_are_equal(stored, shape))
        return error_set(error, EINVAL, "%s holds %s as %s, but its keys make it %s",
                         entry->file->path, name, SHAPE_TEXT(stored), SHAPE_TEXT(shape));
    /* A family that asks for the factors applies them itself, as Gemma 4 does to its experts. */
    if (entry->scaled)
        entry->scaled->scales = (struct tensor_scales){0};
    entry->is_used = true;
    *out = tensor;
    return 0;
}

void gguf_model_skip(struct gguf_model *model, const char *prefix)
{
    for (struct entry *it = model->entries; it < model->entries + model->n_entries; it++)
        it->is_used |= strncmp(it->info->name, prefix, strlen(prefix)) == 0;
}

int gguf_model_finish(struct gguf_model *model, const char *architecture, struct error *error)
{
    /* Ollama keeps a vision or audio encoder, and its projector, in the text model's file. */
    static const char *const other_modalities[] = {"v.", "a.", "mm.", "model.vision_tower."};
    for (size_t i = 0; i < ARRAY_SIZE(other_modalities); i++)
        gguf_model_skip(model, other_modalities[i]);
    for (const struct entry *it = model->entries; it < model->entries + model->n_entries; it++)
        if (!it->is_used)
            return error_set(
                error, ENOTSUP,
                "%s has the tensor %.100s, so it is a kind of %s that is not supported",
                it->file->path, it->info->name, architecture);
    const struct gguf *first = gguf_model_keys(model);
    machine_release(first->header, first->header_size);
    return 0;
}
