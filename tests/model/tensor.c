/*
 * Prints a tensor as floats: tensor GGUF_FILE NAME [q8_0|q4_0]
 *                            tensor FOLDER NAME MATRICES ROWS COLUMNS
 *
 * With a format, they are what is left of the values once they have been quantised to it.
 */
#include <stdio.h>

#include "common/base/alloc.h"
#include "libkv/model/load/checkpoint.h"

static void requantise(enum format format, float *values, int n)
{
    for (int i = 0; i < n; i += Q8_BLOCK) {
        struct quant_block block;
        quant_encode(format, values + i, MIN(Q8_BLOCK, n - i), &block);
        quant_decode(format, &block, MIN(Q8_BLOCK, n - i), values + i);
    }
}

static int open_tensor(int argc, char **argv, struct checkpoint **checkpoint,
                       const struct tensor **out, struct error *error)
{
    bool is_folder = argc == 6;
    int r = (is_folder ? checkpoint_open_folder : checkpoint_open_gguf)(argv[1], checkpoint, error);
    if (r >= 0 && is_folder)
        r = checkpoint_map_safetensors(*checkpoint, argv[1], error);
    if (r < 0)
        return r;
    int sides[3];
    for (int i = 0; i < 3; i++)
        sides[i] = is_folder ? (int)strtol(argv[3 + i], NULL, 10)
                             : (int)gguf_model_find((*checkpoint)->gguf, argv[2])->dims[2 - i];
    struct stored_shape shape = {sides[0], sides[1], sides[2]};
    return checkpoint_get(*checkpoint, argv[2], shape, out, error);
}

static void print(const struct tensor *tensor, const char *format)
{
    CLEANUP(freep) float *values = xcalloc(tensor->n_columns, sizeof *values);
    for (int row = 0; row < tensor->n_rows; row++) {
        tensor_read_row(tensor, row, values);
        if (format)
            requantise(strcmp(format, "q8_0") == 0 ? FORMAT_Q8_0 : FORMAT_Q4_0, values,
                       tensor->n_columns);
        fwrite(values, sizeof *values, tensor->n_columns, stdout);
    }
}

int main(int argc, char **argv)
{
    CLEANUP(checkpoint_closep) struct checkpoint *checkpoint = NULL;
    const struct tensor *tensor;
    struct error error;
    if (argc < 3)
        return 2;
    if (open_tensor(argc, argv, &checkpoint, &tensor, &error) < 0) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    print(tensor, argc == 4 ? argv[3] : NULL);
    return 0;
}
