/*
 * A file is "GGUF", a version, two counts, the keys, the tensors' descriptions, padding, and then
 * their data. Numbers are little-endian and unaligned. A string is a 64-bit size and its bytes.
 */
#include "common/gguf/gguf.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/machine.h"
#include "common/base/mapping.h"

enum { HEADER_MAX = 256 << 20, COUNT_MAX = 1 << 16, NAME_SIZE_MAX = UINT16_MAX, NESTING_MAX = 8 };

enum type { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, N_TYPES };

/* 0 for the types that are not numbers. */
static const uint8_t number_sizes[N_TYPES] = {
    [U8] = 1,  [I8] = 1,  [BOOL] = 1, [U16] = 2, [I16] = 2, [U32] = 4,
    [I32] = 4, [F32] = 4, [U64] = 8,  [I64] = 8, [F64] = 8,
};

/* Indexed by ggml's type numbers. A type that the engine supports has its format's name. */
static const char *const type_names[GGUF_N_TYPES] = {
    "F32",     "F16",   "Q4_0",         "Q4_1",  [6] = "Q5_0", "Q5_1",     "Q8_0",     "Q8_1",
    "Q2_K",    "Q3_K",  "Q4_K",         "Q5_K",  "Q6_K",       "Q8_K",     "IQ2_XXS",  "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL",       "IQ3_S", "IQ2_S",      "IQ4_XS",   "I8",       "I16",
    "I32",     "I64",   "F64",          "IQ1_M", "BF16",       "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8",
    "TQ1_0",   "TQ2_0", [39] = "MXFP4", "NVFP4", "Q1_0",       "Q2_0",
};

struct gguf_key {
    char *name;
    bool is_array;
    struct gguf_array value; /* A single value is an array of one. */
    char *string;            /* a copy of a single string */
};

const char *gguf_type_name(uint32_t type)
{
    return type < ARRAY_SIZE(type_names) ? type_names[type] : NULL;
}

static uint64_t load(const char *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return le64toh(value);
}

/* A parser position with a sticky error. After an error, every read gives zeros. */
struct cursor {
    struct gguf *file;
    const char *bytes;
    size_t size, at;
    struct error *error;
    int result;
};

#define FAIL(cursor, format, ...) \
    GGUF_FAIL(cursor, EINVAL, "%s " format, (cursor)->file->path, ##__VA_ARGS__)

static const char *take(struct cursor *cursor, uint64_t n, size_t size)
{
    if (n > HEADER_MAX || cursor->at + n * size > HEADER_MAX)
        FAIL(cursor, "is damaged: a size before byte %zu is impossibly large", cursor->at);
    else if (n * size > cursor->size - cursor->at)
        GGUF_FAIL(cursor, ENODATA, "%s is truncated within its header; download it again",
                  cursor->file->path);
    if (cursor->result < 0)
        return NULL;
    cursor->at += n * size;
    return cursor->bytes + cursor->at - n * size;
}

static uint64_t take_integer(struct cursor *cursor, size_t size)
{
    const char *bytes = take(cursor, 1, size);
    return bytes ? load(bytes, size) : 0;
}

static char *take_name(struct cursor *cursor)
{
    uint64_t size = take_integer(cursor, 8);
    const char *name = take(cursor, size, 1);
    if (name && size <= NAME_SIZE_MAX && !memchr(name, 0, size))
        return xmemdup(name, size);
    FAIL(cursor, "is damaged: what ends at byte %zu is not a name", cursor->at);
    return xstrdup("");
}

static struct gguf_array take_array(struct cursor *cursor, int depth);

static struct gguf_array take_values(struct cursor *cursor, uint32_t type, uint64_t n, int depth)
{
    struct gguf_array values = {cursor->bytes + cursor->at, n, type};
    if (type >= N_TYPES)
        FAIL(cursor, "is damaged: the value at byte %zu has the unknown type %u", cursor->at, type);
    else if (depth > NESTING_MAX)
        FAIL(cursor, "is damaged: it has arrays over %d deep", NESTING_MAX);
    else
        take(cursor, n, number_sizes[type]);
    for (uint64_t i = 0; cursor->result == 0 && !number_sizes[type] && i < n; i++) {
        if (type == STRING)
            take(cursor, take_integer(cursor, 8), 1);
        else
            take_array(cursor, depth + 1);
    }
    return values;
}

static struct gguf_array take_array(struct cursor *cursor, int depth)
{
    uint32_t type = take_integer(cursor, 4);
    return take_values(cursor, type, take_integer(cursor, 8), depth);
}

static void take_key(struct cursor *cursor, struct gguf_key *key)
{
    key->name = take_name(cursor);
    uint32_t type = take_integer(cursor, 4);
    key->is_array = type == ARRAY;
    key->value = key->is_array ? take_array(cursor, 1) : take_values(cursor, type, 1, 0);
    if (type == STRING && cursor->result == 0)
        key->string = xmemdup(key->value.at + 8, cursor->bytes + cursor->at - key->value.at - 8);
}

static void take_tensor(struct cursor *cursor, struct gguf_tensor *tensor)
{
    tensor->name = take_name(cursor);
    uint32_t n_dims = take_integer(cursor, 4);
    if (n_dims > GGUF_DIMS_MAX)
        FAIL(cursor, "is damaged: it gives %.100s %u dimensions", tensor->name, n_dims);
    tensor->n_dims = MIN(n_dims, GGUF_DIMS_MAX);
    for (int i = 0; i < GGUF_DIMS_MAX; i++)
        tensor->dims[i] = i < tensor->n_dims ? take_integer(cursor, 8) : 1;
    tensor->type = take_integer(cursor, 4);
    tensor->offset = take_integer(cursor, 8);
}

static void take_signature(struct cursor *cursor)
{
    static const char old_magics[][4] = {"lmgg", "fmgg", "tjgg"};
    const char *magic = take(cursor, 4, 1);
    if (!magic)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(old_magics); i++)
        if (memcmp(magic, old_magics[i], 4) == 0)
            FAIL(cursor, "is in the GGML format, which GGUF replaced; download a GGUF file");
    if (memcmp(magic, "GGUF", 4) != 0)
        FAIL(cursor, "is not a GGUF file; for safetensors, name the model's folder");
    uint32_t version = take_integer(cursor, 4);
    if (version && version % 0x1000000 == 0)
        FAIL(cursor, "is big-endian, and only little-endian GGUF files are supported");
    if (version != 2 && version != 3)
        FAIL(cursor, "is of GGUF version %u, and only 2 and 3 are supported", version);
}

static size_t take_count(struct cursor *cursor, const char *what)
{
    uint64_t n = take_integer(cursor, 8);
    if (n > COUNT_MAX)
        FAIL(cursor, "is damaged: it claims %" PRIu64 " %s, and the limit is %d", n, what,
             COUNT_MAX);
    return cursor->result < 0 ? 0 : n;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct gguf_key *)a)->name, ((const struct gguf_key *)b)->name);
}

/* Reads the header from `bytes`, and sets header_size. */
static int read_header(struct gguf *file, const char *bytes, size_t size, struct error *error)
{
    struct cursor cursor = {file, bytes, size, .error = error};
    take_signature(&cursor);
    size_t n_tensors = take_count(&cursor, "tensors"), n_keys = take_count(&cursor, "keys");
    file->keys = xcalloc(n_keys + 1, sizeof *file->keys);
    file->tensors = xcalloc(n_tensors + 1, sizeof *file->tensors);
    while (cursor.result == 0 && file->n_keys < n_keys)
        take_key(&cursor, &file->keys[file->n_keys++]);
    while (cursor.result == 0 && file->n_tensors < n_tensors)
        take_tensor(&cursor, &file->tensors[file->n_tensors++]);

    qsort(file->keys, file->n_keys, sizeof *file->keys, by_name);
    for (size_t i = 1; i < file->n_keys; i++)
        if (by_name(&file->keys[i - 1], &file->keys[i]) == 0)
            FAIL(&cursor, "is damaged: it has the key %.100s twice", file->keys[i].name);
    if (cursor.result < 0)
        return cursor.result;

    struct gguf_reader reader = {.file = file, .error = error};
    size_t alignment = (size_t)gguf_number(&reader, "general.alignment", 32, 1, 1 << 30);
    file->header_size = cursor.at;
    file->data_start = ROUND_UP(cursor.at, alignment);
    return reader.result < 0 ? error_wrap(error, reader.result, "%s", file->path) : 0;
}

static void free_entries(struct gguf *file)
{
    for (size_t i = 0; i < file->n_keys; i++) {
        free(file->keys[i].name);
        free(file->keys[i].string);
    }
    for (size_t i = 0; i < file->n_tensors; i++)
        free(file->tensors[i].name);
    free(TAKE(file->keys));
    free(TAKE(file->tensors));
    file->n_keys = file->n_tensors = 0;
}

/*
 * Arrays are later read without checks, so they must not change with the file. The first pass only
 * finds the header's size, and the second checks a copy.
 */
static int copy_header(struct gguf *file, struct error *error)
{
    int r = read_header(file, file->bytes, file->size, error);
    if (r < 0)
        return r;
    free_entries(file);
    file->header = xmemdup(file->bytes, file->header_size);
    machine_release(file->bytes, file->header_size);
    return read_header(file, file->header, file->header_size, error);
}

int gguf_open(const char *path, struct gguf **out, struct error *error)
{
    struct stat info;
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &info) < 0)
        return error_errno(error, "cannot open %s", path);
    if (!S_ISREG(info.st_mode))
        return error_set(error, EINVAL, "%s is not an ordinary file", path);
    if (info.st_size == 0)
        return error_set(error, EINVAL, "%s is empty; download it again", path);
    const char *bytes;
    int r = mapping_open(fd, info.st_size, path, &bytes, error);
    if (r < 0)
        return r;

    CLEANUP(gguf_closep) struct gguf *file = xmalloc(sizeof *file);
    *file = (struct gguf){.path = xstrdup(path), .bytes = bytes, .size = info.st_size};
    r = file_refuse_lfs(path, bytes, file->size, error);
    if (r < 0 || (r = copy_header(file, error)) < 0)
        return r;
    *out = TAKE(file);
    return 0;
}

void gguf_close(struct gguf *file)
{
    if (!file)
        return;
    free_entries(file);
    mapping_close(file->bytes);
    free(file->header);
    free(file->path);
    free(file);
}

/* NULL if the key is absent, or holds something else. */
static const struct gguf_key *find(struct gguf_reader *reader, const char *key, bool is_array,
                                   bool is_string)
{
    static const char *const kinds[2][2] = {{"a number", "a string"},
                                            {"an array of numbers", "an array of strings"}};
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", reader->prefix ?: "", reader->prefix ? "." : "", key);
    const struct gguf_key *found = bsearch(&(struct gguf_key){.name = name}, reader->file->keys,
                                           reader->file->n_keys, sizeof *found, by_name);
    if (!found || (found->is_array == is_array &&
                   (is_string ? found->value.type == STRING : number_sizes[found->value.type] > 0)))
        return found;
    GGUF_FAIL(reader, EINVAL, "%s is not %s", name, kinds[is_array][is_string]);
    return NULL;
}

double gguf_number(struct gguf_reader *reader, const char *key, double fallback, double min,
                   double max)
{
    const struct gguf_key *found = find(reader, key, false, false);
    if (!found)
        return fallback;
    struct gguf_array value = found->value;
    double number = gguf_next_number(&value);
    if (number >= min && number <= max)
        return number;
    GGUF_FAIL(reader, EINVAL, "%s is %.10g, not a number from %.10g to %.10g", found->name, number,
              min, max);
    return min;
}

const char *gguf_string(struct gguf_reader *reader, const char *key, size_t *size)
{
    const struct gguf_key *found = find(reader, key, false, true);
    if (size)
        *size = found ? load(found->value.at, 8) : 0;
    return found ? found->string : NULL;
}

struct gguf_array gguf_numbers(struct gguf_reader *reader, const char *key)
{
    const struct gguf_key *found = find(reader, key, true, false);
    return found ? found->value : (struct gguf_array){0};
}

struct gguf_array gguf_strings(struct gguf_reader *reader, const char *key)
{
    const struct gguf_key *found = find(reader, key, true, true);
    return found ? found->value : (struct gguf_array){0};
}

double gguf_next_number(struct gguf_array *array)
{
    uint64_t bits = load(array->at, number_sizes[array->type]);
    array->at += number_sizes[array->type];
    array->n--;
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    switch (array->type) {
    case I8:
        return (int8_t)bits;
    case I16:
        return (int16_t)bits;
    case I32:
        return (int32_t)bits;
    case I64:
        return (double)(int64_t)bits;
    case F32:
        return narrow.value;
    case F64:
        return wide.value;
    default:
        return (double)bits;
    }
}

const char *gguf_next_string(struct gguf_array *array, size_t *size)
{
    const char *string = array->at + 8;
    *size = load(array->at, 8);
    array->at = string + *size;
    array->n--;
    return string;
}
