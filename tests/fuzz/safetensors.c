/*
 * Fuzzes safetensors. The input's parts are an index of shards, which may be empty, and a file.
 * If the file starts with a brace, it is two more parts, the JSON header and the data. The header's
 * length prefix is then computed, so that it stays valid under mutation.
 */
#include "libkv/model/load/safetensors.h"

#include <endian.h>
#include <string.h>

#include "common/base/json.h"
#include "common/catalog/hub.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

static void assemble(struct part input, struct buf *file)
{
    if (input.size && input.bytes[0] == '{') {
        struct part header = fuzz_take(&input);
        buf_add(file, &(uint64_t){htole64(header.size)}, sizeof(uint64_t));
        buf_add(file, header.bytes, header.size);
    }
    buf_add(file, input.bytes, input.size);
}

static int64_t number_at(struct json_object *array, size_t index)
{
    return index < json_length(array)
               ? json_object_get_int64(json_object_array_get_idx(array, index))
               : 1;
}

/* Sanitizers do not check mapped files, so compare each tensor with its bytes in the file. */
static void check_tensors(const struct safetensors *files, const struct buf *file)
{
    uint64_t header_size;
    REQUIRE(file->size >= sizeof header_size);
    memcpy(&header_size, file->data, sizeof header_size);
    header_size = le64toh(header_size);
    REQUIRE(header_size <= file->size - sizeof header_size);
    CLEANUP(json_object_putp) struct json_object *header = NULL;
    REQUIRE(json_parse(file->data + sizeof header_size, header_size, &header, &error) >= 0);

    json_object_object_foreach (header, name, info) {
        struct json_object *shape = json_get(info, "shape");
        size_t n_dims = json_length(shape);
        struct stored_shape sides = {(int)number_at(shape, n_dims - 3),
                                     (int)number_at(shape, n_dims - 2),
                                     (int)number_at(shape, n_dims - 1)};
        const struct tensor *tensor;
        if (!fuzz_passed(safetensors_get(files, name, sides, &tensor, &error), &error))
            continue;
        size_t start =
            sizeof header_size + header_size + number_at(json_get(info, "data_offsets"), 0);
        size_t size =
            (size_t)sides.n_matrices * sides.n_rows * sides.n_columns * format_size(tensor->format);
        REQUIRE(safetensors_has(files, name) && start <= file->size && size <= file->size - start);
        REQUIRE(memcmp(tensor->data, file->data + start, size) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct part input = {(const char *)data, size}, index = fuzz_take(&input);
    CLEANUP(buf_free) struct buf file = {0};
    assemble(input, &file);
    fuzz_write(HUB_INDEX, index);
    fuzz_write(HUB_WEIGHTS, (struct part){file.data, index.size ? 0 : file.size});
    fuzz_write("a.safetensors", (struct part){file.data, index.size ? file.size : 0});

    CLEANUP(safetensors_closep) struct safetensors *files = NULL;
    if (fuzz_passed(safetensors_open(fuzz_folder(), &files, &error), &error))
        check_tensors(files, &file);
    return 0;
}
