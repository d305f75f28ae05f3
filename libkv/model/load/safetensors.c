/* A file is a little-endian 64-bit size, a JSON header of that size, and the tensors' data. */
#include "libkv/model/load/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/mapping.h"
#include "common/catalog/hub.h"

enum { HEADER_MAX = 100 << 20, SIDE_MAX = 1 << 30 };

struct shard {
    char *path;
    const char *bytes;
    size_t size;
};

struct safetensors {
    char *folder;
    struct shard *shards;
    struct raw_tensor *entries; /* sorted by name, once open */
    size_t n_shards, shards_capacity, n_entries, entries_capacity;
};

static int64_t count_at(const struct json_object *array, size_t index)
{
    struct json_object *value =
        index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
}

/* A dimension, counted from the last. It is 1 if there is no such dimension, and 0 if it is bad. */
static int side_at(const struct json_object *shape, size_t from_last)
{
    size_t n_dims = json_length(shape);
    int64_t side = from_last < n_dims ? count_at(shape, n_dims - 1 - from_last) : 1;
    return side > 0 && side < SIDE_MAX ? (int)side : 0;
}

static int add_entry(struct safetensors *files, const struct shard *shard, size_t data_start,
                     const char *name, const struct json_object *info, struct error *error)
{
    static const char *const dtypes[] = {
        [FORMAT_F32] = "F32", [FORMAT_F16] = "F16", [FORMAT_BF16] = "BF16"};
    const char *dtype = json_get_string(info, "dtype");
    struct json_object *shape = json_get(info, "shape"), *offsets = json_get(info, "data_offsets");
    int64_t start = count_at(offsets, 0), end = count_at(offsets, 1);
    if (!dtype || start < 0 || end < start)
        return error_set(error, EINVAL, "%s has a damaged entry for %s", shard->path, name);
    if ((uint64_t)end > shard->size - data_start)
        return error_set(error, EINVAL,
                         "%s is truncated: it has %zu bytes, and %s ends at %" PRIu64
                         "; download it again",
                         shard->path, shard->size, name, data_start + (uint64_t)end);

    size_t format = 0, n_dims = json_length(shape);
    while (format < ARRAY_SIZE(dtypes) && strcmp(dtype, dtypes[format]) != 0)
        format++;
    struct stored_shape sides = {side_at(shape, 2), side_at(shape, 1), side_at(shape, 0)};
    int64_t n_rows = (int64_t)sides.n_matrices * sides.n_rows, n_columns = sides.n_columns;
    bool usable = format < ARRAY_SIZE(dtypes) && n_dims <= 3 && n_rows > 0 && n_rows < SIDE_MAX &&
                  n_columns > 0;
    if (usable && n_rows * n_columns * (int64_t)format_size(format) != end - start)
        return error_set(error, EINVAL, "%s is damaged: the shape and the size of %s disagree",
                         shard->path, name);

    const char *data = shard->bytes + data_start + start;
    GROW(files->entries, files->entries_capacity, files->n_entries + 1);
    files->entries[files->n_entries++] = (struct raw_tensor){
        .name = xstrdup(name),
        .dtype = xstrdup(dtype),
        .path = shard->path,
        .data = data,
        .size = end - start,
        .n_dims = (int)n_dims,
        .sides = {sides.n_columns, sides.n_rows, sides.n_matrices, side_at(shape, 3)},
        .floats = {usable ? data : NULL, format, (int)n_rows, (int)n_columns, .mapped = true},
    };
    return 0;
}

static int read_header(struct safetensors *files, const struct shard *shard, struct error *error)
{
    int r = file_refuse_lfs(shard->path, shard->bytes, shard->size, error);
    if (r < 0)
        return r;
    uint64_t size;
    memcpy(&size, shard->bytes, sizeof size);
    size = le64toh(size);
    if (size > HEADER_MAX)
        return error_set(error, EINVAL, "%s is not a safetensors file", shard->path);
    if (size > shard->size - sizeof size)
        return error_set(error, EINVAL, "%s is truncated within its header; download it again",
                         shard->path);

    CLEANUP(json_object_putp) struct json_object *header = NULL;
    /* A copy, so that a change to the file cannot get between the checks and the parsing. */
    CLEANUP(freep) char *text = xmemdup(shard->bytes + sizeof size, size);
    r = json_parse(text, size, &header, error);
    if (r < 0)
        return error_wrap(error, r, "%s has a damaged header", shard->path);
    if (!json_object_is_type(header, json_type_object))
        return error_set(error, EINVAL, "%s is not a safetensors file", shard->path);
    json_object_object_foreach (header, name, info)
        if (r >= 0 && strcmp(name, "__metadata__") != 0)
            r = add_entry(files, shard, sizeof size + size, name, info, error);
    return r;
}

static int add_shard(struct safetensors *files, const char *name, struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", files->folder, name);
    struct stat info;
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &info) < 0)
        return error_errno(error, "cannot open the weights %s", path);
    if (info.st_size < (off_t)sizeof(uint64_t))
        return error_set(error, EINVAL, "%s is truncated: it has %d bytes; download it again", path,
                         (int)info.st_size);
    const char *bytes;
    int r = mapping_open(fd, info.st_size, path, &bytes, error);
    if (r < 0)
        return r;

    GROW(files->shards, files->shards_capacity, files->n_shards + 1);
    files->shards[files->n_shards] = (struct shard){TAKE(path), bytes, info.st_size};
    return read_header(files, &files->shards[files->n_shards++], error);
}

static int add_shards(struct safetensors *files, struct error *error)
{
    CLEANUP(freep) char *single = xasprintf("%s/" HUB_WEIGHTS, files->folder);
    CLEANUP(freep) char *index = xasprintf("%s/" HUB_INDEX, files->folder);
    if (file_exists(single))
        return add_shard(files, HUB_WEIGHTS, error);
    if (!file_exists(index))
        return error_set(error, ENOENT,
                         "%s has neither " HUB_WEIGHTS " nor " HUB_INDEX
                         "; only safetensors weights can be loaded",
                         files->folder);

    CLEANUP(hub_shards_free) struct hub_shards shards = {0};
    int r = hub_read_shards(files->folder, &shards, error);
    for (size_t i = 0; r >= 0 && i < shards.n; i++)
        r = add_shard(files, shards.names[i], error);
    return r;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct raw_tensor *)a)->name, ((const struct raw_tensor *)b)->name);
}

int safetensors_open(const char *folder, struct safetensors **out, struct error *error)
{
    CLEANUP(safetensors_closep) struct safetensors *files = xcalloc(1, sizeof *files);
    files->folder = xstrdup(folder);
    GROW(files->entries, files->entries_capacity, 1);
    int r = add_shards(files, error);
    if (r < 0)
        return r;
    qsort(files->entries, files->n_entries, sizeof *files->entries, by_name);
    *out = TAKE(files);
    return 0;
}

void safetensors_close(struct safetensors *files)
{
    if (!files)
        return;
    for (size_t i = 0; i < files->n_entries; i++) {
        free(files->entries[i].name);
        free(files->entries[i].dtype);
    }
    for (size_t i = 0; i < files->n_shards; i++) {
        mapping_close(files->shards[i].bytes);
        free(files->shards[i].path);
    }
    free(files->entries);
    free(files->shards);
    free(files->folder);
    free(files);
}

const struct raw_tensor *safetensors_find(const struct safetensors *files, const char *name)
{
    struct raw_tensor key = {.name = (char *)name};
    return bsearch(&key, files->entries, files->n_entries, sizeof key, by_name);
}

bool safetensors_has(const struct safetensors *files, const char *name)
{
    return safetensors_find(files, name) != NULL;
}

int safetensors_get(const struct safetensors *files, const char *name, struct stored_shape shape,
                    const struct tensor **out, struct error *error)
{
    const struct raw_tensor *entry = safetensors_find(files, name);
    if (!entry)
        return error_set(error, EINVAL, "the weights in %s lack the tensor %s", files->folder,
                         name);
    if (!entry->floats.data)
        return error_set(
            error, ENOTSUP,
            "%s holds %s as %s in %d dimensions; weights must be BF16, F16, F32 or F8_E4M3, "
            "in at most 3",
            entry->path, name, entry->dtype, entry->n_dims);
    struct stored_shape stored = {entry->sides[2], entry->sides[1], entry->sides[0]};
    if (!shapes_are_equal(stored, shape))
        return error_set(error, EINVAL, "%s holds %s as %s, but config.json makes it %s",
                         entry->path, name, SHAPE_TEXT(stored), SHAPE_TEXT(shape));
    *out = &entry->floats;
    return 0;
}
