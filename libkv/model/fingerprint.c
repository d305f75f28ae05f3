#include "libkv/model/fingerprint.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

/* Weights are read and released in bands of this size, so that they are never resident twice. */
enum { BAND_BYTES = 4 << 20 };

#define EXTEND(sum, value) checksum_extend(sum, &(value), sizeof(value))

struct checksum fingerprint_tokenizer(const struct tokenizer *tokenizer)
{
    CLEANUP(buf_free) struct buf all = {0};
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        tokenizer_decode(tokenizer, id, false, &all);
        buf_add(&all, "\xff\xfe", 2);
    }
    return checksum_extend((struct checksum){0}, all.data, all.size);
}

static struct checksum add_stored_rows(struct checksum sum, const struct tensor *tensor, int first,
                                       int n)
{
    size_t size;
    const void *scales = tensor_stored_scales(tensor, first, n, &size);
    sum =
        checksum_extend(sum, tensor_stored_row(tensor, first), n * tensor_stored_row_bytes(tensor));
    return scales ? checksum_extend(sum, scales, size) : sum;
}

static struct checksum add_tensor(struct checksum sum, const struct tensor *tensor)
{
    const int shape[] = {(int)tensor->format, tensor->n_rows, tensor->n_columns,
                         tensor->interleaved};
    size_t row_bytes = tensor_stored_row_bytes(tensor);
    int band = (int)DIV_UP(BAND_BYTES, row_bytes);
    sum = EXTEND(sum, shape);
    for (int row = 0; row < tensor->n_rows; row += band) {
        int n = MIN(band, tensor->n_rows - row);
        for (int i = 0; tensor->row_map && i < n; i++)
            sum = add_stored_rows(sum, tensor, tensor->row_map[row + i], 1);
        if (!tensor->row_map)
            sum = add_stored_rows(sum, tensor, row, n);
        tensor_release_rows(tensor, row, n);
    }
    return sum;
}

static struct checksum of_weights(const struct tensor *const *tensors)
{
    struct checksum sum = {0};
    for (; *tensors; tensors++)
        sum = add_tensor(sum, *tensors);
    return sum;
}

/* A memo holds the checksum and then a checksum of that, which detects a damaged memo. */
static struct checksum remember_weights(const struct tensor *const *tensors, const char *path)
{
    struct checksum memo[2], none = {0};
    CLEANUP(closep) int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd >= 0 && pread(fd, memo, sizeof memo, 0) == sizeof memo) {
        struct checksum check = EXTEND(none, memo[0]);
        if (memcmp(&check, &memo[1], sizeof check) == 0)
            return memo[0];
    }
    memo[0] = of_weights(tensors);
    memo[1] = EXTEND(none, memo[0]);
    if (fd >= 0)
        file_write_all(fd, memo, sizeof memo);
    return memo[0];
}

/* -1 for NULL. */
static int index_of(const struct tensor *const *tensors, const struct tensor *tensor)
{
    int index = 0;
    while (tensor && tensors[index] != tensor)
        index++;
    return tensor ? index : -1;
}

/* What each of the experts' tensors is for. */
static struct checksum add_layout(struct checksum sum, const struct experts *experts)
{
    for (int i = 0; i < N_PROJECTIONS; i++) {
        const int layout[] = {(int)experts->gate_up, experts->transposed,
                              experts->stored[i].n_matrices, experts_have_bias(experts, i)};
        sum = EXTEND(sum, layout);
    }
    return sum;
}

struct checksum fingerprint_program(const struct program *program, const char *memo)
{
    CLEANUP(freep) const struct tensor **tensors = program_tensors(program);
    struct checksum sum = remember_weights(tensors, memo);
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        const int links[] = {(int)op->kind,
                             op->in,
                             op->in2,
                             op->in3,
                             index_of(tensors, op->weight),
                             index_of(tensors, op->bias)};
        sum = EXTEND(EXTEND(sum, links), op->attributes);
        if (op->experts)
            sum = add_layout(sum, op->experts);
    }
    for (int i = 0; i < program->n_layers; i++)
        sum = EXTEND(sum, program->layers[i]);
    for (int i = 0; i < program->n_ropes; i++)
        sum = EXTEND(sum, program->ropes[i]);
    return sum;
}
