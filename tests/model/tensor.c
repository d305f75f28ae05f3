/*
 * Prints a tensor of a GGUF file as floats: tensor FILE NAME [q8_0|q4_0]
 *
 * With a format, they are what is left of the values once they have been quantised to it.
 */
#include <stdio.h>

#include "common/base/alloc.h"
#include "libkv/model/load/gguf_tensors.h"

static void requantise(enum format format, float *values, int n)
{
    for (int i = 0; i < n; i += Q8_BLOCK) {
        struct quant_block block;
        quant_encode(format, values + i, MIN(Q8_BLOCK, n - i), &block);
        quant_decode(format, &block, MIN(Q8_BLOCK, n - i), values + i);
    }
}

static int print(const char *path, const char *name, const char *format, struct error *error)
{
    CLEANUP(gguf_model_closep) struct gguf_model *model = NULL;
    int r = gguf_model_open(path, &model, error);
    if (r < 0)
        return r;
    const uint64_t *dims = gguf_model_find(model, name)->dims;
    const struct tensor *tensor;
    struct stored_shape shape = {1, (int)dims[1], (int)dims[0]};
    if ((r = gguf_model_get(model, name, shape, &tensor, error)) < 0)
        return r;
    CLEANUP(freep) float *values = xcalloc(tensor->n_columns, sizeof *values);
    for (int row = 0; row < tensor->n_rows; row++) {
        tensor_read_row(tensor, row, values);
        if (format)
            requantise(strcmp(format, "q8_0") == 0 ? FORMAT_Q8_0 : FORMAT_Q4_0, values,
                       tensor->n_columns);
        fwrite(values, sizeof *values, tensor->n_columns, stdout);
    }
    return 0;
}

int main(int argc, char **argv)
{
    struct error error;
    if (argc < 3)
        return 2;
    if (print(argv[1], argv[2], argv[3], &error) >= 0)
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
