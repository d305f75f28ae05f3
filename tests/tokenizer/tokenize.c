/*
 * Drives a tokenizer for the tests: tokenize FOLDER|GGUF [--no-jit]
 *
 * It prints the tokenizer's size, BOS and EOS, then answers requests until stdin ends. A request is
 * a letter, a 32-bit size and that many bytes; so is an answer, whose letter is E for an error.
 * Numbers are 32 bits wide, in the machine's order. A folder that does not load gets an E, too.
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

static void answer(char letter, const void *bytes, uint32_t size)
{
    putchar(letter);
    fwrite(&size, sizeof size, 1, stdout);
    if (size)
        fwrite(bytes, 1, size, stdout);
    fflush(stdout);
}

static int serve(const struct tokenizer *tokenizer, int letter, const char *body, size_t size,
                 struct error *error)
{
    CLEANUP(tokens_free) struct tokens numbers = {0};
    CLEANUP(buf_free) struct buf text = {0};
    const int32_t *ids = (const void *)body;
    int r = 0;
    switch (letter) {
    case 'e': /* Encode. */
        r = tokenizer_encode(tokenizer, body, size, NULL, &numbers, error);
        break;
    case 't': /* Encode the first half, trusting it as the second says. */
        r = tokenizer_encode(tokenizer, body, size / 2, body + size / 2, &numbers, error);
        break;
    case 'd': /* Decode. */
        for (size_t i = 0; i < size / sizeof *ids; i++)
            tokenizer_decode(tokenizer, ids[i], i == 0, &text);
        answer('R', text.data, text.size);
        return 0;
    case 'f': /* Find an added token. */
        tokens_add(&numbers, tokenizer_find_added(tokenizer, body));
        break;
    case 's': /* List the special tokens, looking a little beyond both ends. */
        for (int32_t id = -2; id < tokenizer_size(tokenizer) + 2; id++)
            if (tokenizer_is_special(tokenizer, id))
                tokens_add(&numbers, id);
        break;
    default:
        return error_set(error, EINVAL, "unknown request %d", letter);
    }
    if (r == 0)
        answer('R', numbers.ids, numbers.n * sizeof *numbers.ids);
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
        answer('E', error.message, strlen(error.message));
        return 0;
    }
    const int32_t facts[] = {tokenizer_size(tokenizer), tokenizer_bos(tokenizer),
                             tokenizer_eos(tokenizer)};
    answer('R', facts, sizeof facts);

    for (int letter; (letter = getchar()) != EOF;) {
        uint32_t size;
        if (fread(&size, sizeof size, 1, stdin) != 1)
            return 2;
        /* Only a spelling gets a NUL after it, so that a sanitizer sees reads past any text. */
        CLEANUP(freep) char *body = xcalloc((size_t)size + (letter == 'f'), 1);
        if (fread(body, 1, size, stdin) != size)
            return 2;
        if (serve(tokenizer, letter, body, size, &error) < 0)
            answer('E', error.message, strlen(error.message));
    }
    return 0;
}
