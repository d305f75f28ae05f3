/*
 * Fuzzes loading, encoding and decoding. The input's parts are a text to encode, tokenizer.json,
 * tokenizer_config.json and special_tokens_map.json.
 */
#include "libkv/tokenizer/tokenizer.h"

#include <string.h>

#include "common/base/alloc.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

static void encode(const struct tokenizer *tokenizer, struct part text, const char *trusted)
{
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(buf_free) struct buf decoded = {0};
    int r = tokenizer_encode(tokenizer, text.bytes, text.size, trusted, &tokens, &error);
    if (!fuzz_passed(r, &error))
        return;
    for (size_t i = 0; i < tokens.n; i++) {
        REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer));
        tokenizer_decode(tokenizer, tokens.ids[i], i == 0, &decoded);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct part input = {(const char *)data, size}, text = fuzz_take(&input);
    fuzz_write("tokenizer.json", fuzz_take(&input));
    fuzz_write("tokenizer_config.json", fuzz_take(&input));
    fuzz_write("special_tokens_map.json", fuzz_take(&input));
    CLEANUP(tokenizer_freep) struct tokenizer *tokenizer = NULL;
    if (!fuzz_passed(tokenizer_load(fuzz_folder(), &tokenizer, &error), &error))
        return 0;
    REQUIRE(tokenizer_bos(tokenizer) < tokenizer_size(tokenizer));
    REQUIRE(tokenizer_eos(tokenizer) < tokenizer_size(tokenizer));

    /* Buffers of the exact size, so that a sanitizer sees a read past the end. */
    CLEANUP(freep) char *copy = xmalloc(text.size);
    CLEANUP(freep) char *trusted = xmalloc(text.size);
    text.bytes = memcpy(copy, text.bytes, text.size);
    for (size_t i = 0; i < text.size; i++)
        trusted[i] = (char)(i / 16 % 2);
    encode(tokenizer, text, NULL);
    encode(tokenizer, text, trusted);
    return 0;
}
