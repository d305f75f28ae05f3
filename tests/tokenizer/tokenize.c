/*
 * Drives a tokenizer for the tests: tokenize FOLDER|GGUF [--no-jit]
 *
 * It sends the tokenizer's size, BOS and EOS, then answers requests until stdin ends. A message is
 * a one-letter code, a 32-bit size and that many bytes. A reply's code is R, or E for an error,
 * including a failure to load. Numbers are 32 bits wide, in the machine's byte order.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/gguf/gguf.h"
#include "libkv/tokenizer/tokenizer.h"

static bool jit_is_forbidden;

int __real_pcre2_jit_compile_8(void *code, uint32_t options);
int __wrap_pcre2_jit_compile_8(void *code, uint32_t options);

int __wrap_pcre2_jit_compile_8(void *code, uint32_t options)
{
    return jit_is_forbidden ? -1 : __real_pcre2_jit_compile_8(code, options);
}

static void reply(char code, const void *bytes, uint32_t size)
{
    putchar(code);
    fwrite(&size, sizeof size, 1, stdout);
    if (size)
        fwrite(bytes, 1, size, stdout);
    fflush(stdout);
}

static int serve(const struct tokenizer *tokenizer, int code, const char *body, size_t size,
                 struct error *error)
{
    CLEANUP(tokens_free) struct tokens numbers = {0};
    CLEANUP(buf_free) struct buf text = {0};
    const int32_t *ids = (const void *)body;
    int r = 0;
    switch (code) {
    case 'e': /* Encode. */
        r = tokenizer_encode(tokenizer, body, size, NULL, &numbers, error);
        break;
    case 't': /* Encode the first half of the body; the second half has its trust flags. */
        r = tokenizer_encode(tokenizer, body, size / 2, body + size / 2, &numbers, error);
        break;
    case 'd': /* Decode. */
        for (size_t i = 0; i < size / sizeof *ids; i++)
            tokenizer_decode(tokenizer, ids[i], i == 0, &text);
        reply('R', text.data, text.size);
        return 0;
    case 'f': /* Find an added token. */
        tokens_add(&numbers, tokenizer_find_added(tokenizer, body));
        break;
    case 's': /* List the special tokens, also probing ids that are out of range. */
        for (int32_t id = -2; id < tokenizer_size(tokenizer) + 2; id++)
            if (tokenizer_is_special(tokenizer, id))
                tokens_add(&numbers, id);
        break;
    default:
        return error_set(error, EINVAL, "unknown request %d", code);
    }
    if (r == 0)
        reply('R', numbers.ids, numbers.n * sizeof *numbers.ids);
    return r;
}

static int load(const char *path, struct tokenizer **out, struct error *error)
{
    if (file_is_folder(path) || !file_exists(path))
        return tokenizer_load(path, out, error);
    CLEANUP(gguf_closep) struct gguf *file = NULL;
    int r = gguf_open(path, &file, error);
    return r < 0 ? r : tokenizer_load_gguf(file, out, error);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    jit_is_forbidden = argc > 2 && strcmp(argv[2], "--no-jit") == 0;
    struct error error;
    CLEANUP(tokenizer_freep) struct tokenizer *tokenizer = NULL;
    if (load(argv[1], &tokenizer, &error) < 0) {
        reply('E', error.message, strlen(error.message));
        return 0;
    }
    const int32_t facts[] = {tokenizer_size(tokenizer), tokenizer_bos(tokenizer),
                             tokenizer_eos(tokenizer)};
    reply('R', facts, sizeof facts);

    for (int code; (code = getchar()) != EOF;) {
        uint32_t size;
        if (fread(&size, sizeof size, 1, stdin) != 1)
            return 2;
        /* Only 'f' needs a NUL. Other bodies get none, so that a sanitizer sees overreads. */
        CLEANUP(freep) char *body = xcalloc((size_t)size + (code == 'f'), 1);
        if (fread(body, 1, size, stdin) != size)
            return 2;
        if (serve(tokenizer, code, body, size, &error) < 0)
            reply('E', error.message, strlen(error.message));
    }
    return 0;
}
