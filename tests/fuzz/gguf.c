/* Fuzzes GGUF: loads the input as the daemon would, then uses its tokenizer and tensors. */
#include <string.h>

#include "common/base/alloc.h"
#include "libkv/model/model.h"
#include "tests/fuzz/fuzz.h"

#define NAME "a.gguf"

static struct error error;

/* Sanitizers do not check mapped files, so check that each returned range is in bounds. */
static void check_inside(const char *whole, size_t whole_size, const char *start, size_t size)
{
    REQUIRE(start >= whole && start <= whole + whole_size);
    REQUIRE(size <= whole_size - (start - whole));
}

static void check_keys(const struct gguf *file)
{
    struct gguf_reader reader = {file, "tokenizer.ggml", &error, 0};
    for (struct gguf_array tokens = gguf_strings(&reader, "tokens"); tokens.n > 0;) {
        size_t size;
        const char *token = gguf_next_string(&tokens, &size);
        check_inside(file->header, file->header_size, token, size);
    }
    for (struct gguf_array types = gguf_numbers(&reader, "token_type"); types.n > 0;) {
        gguf_next_number(&types);
        check_inside(file->header, file->header_size, types.at, 0);
    }
    fuzz_passed(reader.result, &error);
}

static void check_tensor(const struct gguf *file, const struct tensor *tensor)
{
    if (!tensor)
        return;
    if (tensor->mapped)
        check_inside(file->bytes, file->size, tensor->data,
                     tensor->n_rows * tensor_row_bytes(tensor));
    CLEANUP(freep) float *values = xcalloc(tensor->n_columns, sizeof *values);
    for (int row = 0; row < tensor->n_rows; row++)
        tensor_read_row(tensor, row, values);
}

static void check_text(const struct model *model)
{
    static const char text[] = "The tide's  at 10:45,\n\tTo\xcc\x81rshavn <s>aaaa</s>";
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(buf_free) struct buf decoded = {0};
    fuzz_passed(tokenizer_encode(model->chat.tokenizer, text, strlen(text), NULL, &tokens, &error),
                &error);
    for (size_t i = 0; i < tokens.n; i++) {
        REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(model->chat.tokenizer));
        tokenizer_decode(model->chat.tokenizer, tokens.ids[i], i == 0, &decoded);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_write(NAME, (struct part){(const char *)data, size});
    CLEANUP(freep) char *path = xasprintf("%s/" NAME, fuzz_folder());
    CLEANUP(gguf_closep) struct gguf *file = NULL;
    CLEANUP(model_freep) struct model *model = NULL;
    CLEANUP(model_close_weights) struct model_weights weights = {0};
    if (!fuzz_passed(gguf_open(path, &file, &error), &error))
        return 0;
    check_keys(file);
    if (!fuzz_passed(model_load(path, NULL, &model, &error), &error))
        return 0;
    check_text(model);
    if (!fuzz_passed(model_open_weights(model, CONTEXT_MAX, &weights, &error), &error))
        return 0;
    for (int i = 0; i < weights.program.n_ops; i++) {
        check_tensor(gguf_model_keys(weights.checkpoint->gguf), weights.program.ops[i].weight);
        check_tensor(gguf_model_keys(weights.checkpoint->gguf), weights.program.ops[i].bias);
    }
    return 0;
}
