/* Loads a byte-level BPE, SentencePiece or Gemma 4 tokenizer from a GGUF file's tokenizer.ggml
 * keys. */
#include <errno.h>

#include "common/base/utf8.h"
#include "common/gguf/gguf.h"
#include "libkv/tokenizer/builder.h"
#include "libkv/tokenizer/presets.h"

#define METASPACE "\xe2\x96\x81"

/* Deriving a piece's merge rules takes time quadratic in its size. */
enum { SCORED_PIECE_SIZE_MAX = 1024 };

/* The values of tokenizer.ggml.token_type. */
enum token_type { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

struct load {
    struct tokenizer *tokenizer;
    struct gguf_reader reader;
    const char *architecture;
    struct gguf_array tokens, types;
    bool adds_bos;
};

static double next_type(struct gguf_array *types)
{
    return types->n > 0 ? gguf_next_number(types) : NORMAL;
}

/*
 * Gemma 3's runs of spaces are user-defined pieces, which match the text as it is. llama.cpp's
 * converter respells those that tokenizer_config.json lists with spaces, and leaves any others as
 * U+2581. Returns the new size.
 */
static size_t respell_spaces(const char **piece, size_t size)
{
    static const char spaces[] = "                                ";
    size_t n = 0, each = strlen(METASPACE);
    while ((n + 1) * each <= size && memcmp(*piece + n * each, METASPACE, each) == 0)
        n++;
    if (n < 2 || n >= sizeof spaces || n * each != size)
        return size;
    *piece = spaces;
    return n;
}

/* Unused ids, which pad a vocabulary to the size of its model, get no token. */
static int read_tokens(struct load *load, struct error *error)
{
    struct gguf_array tokens = load->tokens, types = load->types;
    vocab_reserve(&load->tokenizer->vocab, tokens.n);
    for (int64_t id = 0; tokens.n > 0; id++) {
        size_t size;
        const char *piece = gguf_next_string(&tokens, &size);
        double type = next_type(&types);
        if (type == UNUSED || size == 0)
            continue;
        if (utf8_valid_prefix(piece, size) < size)
            return error_set(error, EINVAL, "token %d is not valid UTF-8", (int)id);
        if (type == USER_DEFINED && strcmp(load->architecture, "gemma3") == 0)
            size = respell_spaces(&piece, size);
        int r = vocab_add(&load->tokenizer->vocab, piece, size, id, TOKEN_MODEL, error);
        if (r >= 0 && (type == UNKNOWN || type == CONTROL || type == USER_DEFINED))
            r = tokenizer_declare(load->tokenizer, piece, size,
                                  (struct added_options){.special = type != USER_DEFINED}, error);
        if (r < 0)
            return r;
    }
    return load->tokenizer->vocab.n_tokens ? 0 : error_set(error, EINVAL, "it has no tokens");
}

static int read_merges(struct bpe *bpe, struct gguf_array merges, struct error *error)
{
    int r = merges_reserve(&bpe->merges, merges.n, error);
    CLEANUP(buf_free) struct buf joined = {0};
    for (size_t index = 0, size; r >= 0 && merges.n > 0; index++) {
        const char *pair = gguf_next_string(&merges, &size);
        const char *space = size > 0 ? memchr(pair + 1, ' ', size - 1) : NULL;
        if (!space)
            return error_set(error, EINVAL, "merge %zu is not two tokens", index);
        size_t cut = space - pair;
        buf_truncate(&joined, 0);
        buf_add(&joined, pair, cut);
        buf_add(&joined, space + 1, size - cut - 1);
        if ((r = merges_add(&bpe->merges, bpe->vocab, joined.data, joined.size, cut, error)) < 0)
            error_prepend(error, "merge %zu", index);
    }
    return r;
}

static int load_byte_level(struct load *load, struct error *error)
{
    const char *name = gguf_string(&load->reader, "pre", NULL);
    struct gguf_array merges = gguf_strings(&load->reader, "merges");
    if (load->reader.result < 0)
        return load->reader.result;
    /* Ollama's converter does not know Mistral's pre-tokenizer by name. */
    if (name && strcmp(name, "default") == 0 && strcmp(load->architecture, "mistral3") == 0)
        name = "tekken";
    if (strcmp(load->architecture, "gptoss") == 0) /* nor gpt-oss's */
        name = "gpt-4o";
    if (!name)
        return error_set(error, ENOTSUP,
                         "it does not name its pre-tokenizer, as files from before May 2024 do "
                         "not; use a newer conversion");
    int r = presets_apply(load->tokenizer, name, &load->adds_bos, error);
    if (r < 0 || (r = read_tokens(load, error)) < 0)
        return r;
    return read_merges(&load->tokenizer->bpe, merges, error);
}

/* The next offset after `cut` that splits the piece of `id` into two tokens; or else its size. */
static size_t next_cut(const struct vocab *vocab, int32_t id, size_t cut)
{
    const char *piece = vocab_piece(vocab, id);
    size_t size = vocab->tokens[id].size;
    while (++cut < size)
        if (!utf8_is_continuation(piece[cut]) && vocab_find(vocab, piece, cut, TOKEN_MODEL) >= 0 &&
            vocab_find(vocab, piece + cut, size - cut, TOKEN_MODEL) >= 0)
            break;
    return cut;
}

/*
 * SentencePiece as scored BPE. A SentencePiece BPE model has no list of merges: it repeatedly joins
 * the neighbouring pair whose concatenation is the piece with the highest score. That equals BPE
 * with one rule for each way of cutting a piece into two tokens, ranked by the piece's score.
 *
 * Returns the number of rules, and adds them to `merges` unless that is NULL.
 */
static int derive_merges(const struct load *load, struct gguf_array scores, struct merges *merges,
                         struct error *error)
{
    const struct vocab *vocab = &load->tokenizer->vocab;
    struct gguf_array types = load->types;
    int n = 0;
    for (int32_t id = 0; id < (int32_t)vocab->n_ids; id++) {
        float score = scores.n > 0 ? (float)gguf_next_number(&scores) : 0;
        size_t size = vocab->tokens[id].size;
        if (next_type(&types) != NORMAL || size == 0)
            continue;
        if (size > SCORED_PIECE_SIZE_MAX)
            return error_set(error, EINVAL, "token %d is too long, at %zu bytes", id, size);
        for (size_t cut = 0; (cut = next_cut(vocab, id, cut)) < size; n++) {
            int r = merges ? merges_add_scored(merges, vocab, id, cut, score, error) : 0;
            if (r < 0)
                return r;
        }
    }
    return n;
}

/* Adds SentencePiece's handling of spaces: U+2581 for each, and optionally one before the text. */
static int add_sentencepiece_steps(struct tokenizer *tokenizer, bool prepends, struct error *error)
{
    if (prepends)
        buf_add_string(&normalizer_add(&tokenizer->normalizer, NORMALIZER_PREPEND)->content, " ");
    struct decoder *decoder = &tokenizer->decoder;
    int r =
        pretokenizer_add_metaspace(&tokenizer->pretokenizer, 0x2581, PREPEND_NEVER, false, error);
    if (r < 0 || (r = decoder_add(decoder, DECODER_REPLACE, METASPACE, " ", error)) < 0 ||
        (r = decoder_add(decoder, DECODER_BYTE_FALLBACK, NULL, NULL, error)) < 0 ||
        (r = decoder_add(decoder, DECODER_FUSE, NULL, NULL, error)) < 0)
        return r;
    return prepends ? decoder_add(decoder, DECODER_STRIP, " ", NULL, error) : 0;
}

static int load_sentencepiece(struct load *load, struct error *error)
{
    struct bpe *bpe = &load->tokenizer->bpe;
    struct gguf_array scores = gguf_numbers(&load->reader, "scores");
    /* Gemma 3 puts no space before a text, but Ollama's files do not say so. */
    bool is_usual = strcmp(load->architecture, "gemma3") != 0;
    bool prepends = gguf_number(&load->reader, "add_space_prefix", is_usual, 0, 1) > 0;
    if (scores.n > 0 && scores.n < load->tokens.n)
        GGUF_FAIL(&load->reader, EINVAL, "it has %zu tokens but %zu scores", load->tokens.n,
                  scores.n);
    load->adds_bos = bpe->byte_fallback = bpe->fuse_unk = true;
    int r = load->reader.result;
    if (r < 0 || (r = read_tokens(load, error)) < 0 ||
        (r = derive_merges(load, scores, NULL, error)) < 0 ||
        (r = merges_reserve(&bpe->merges, r, error)) < 0 ||
        (r = derive_merges(load, scores, &bpe->merges, error)) < 0)
        return r;
    return add_sentencepiece_steps(load->tokenizer, prepends, error);
}

/* Gemma 4 has SentencePiece's spaces and byte fallback, but a list of merges in place of scores. */
static int load_gemma4(struct load *load, struct error *error)
{
    struct bpe *bpe = &load->tokenizer->bpe;
    struct gguf_array merges = gguf_strings(&load->reader, "merges");
    load->adds_bos = bpe->byte_fallback = bpe->fuse_unk = true;
    int r = load->reader.result;
    if (r < 0 || (r = read_tokens(load, error)) < 0 || (r = read_merges(bpe, merges, error)) < 0)
        return r;
    /* A file whose EOS is <turn|> types <eos> as NORMAL, though that ends a reply too. */
    static const char eos[] = "<eos>";
    if (vocab_find(bpe->vocab, eos, strlen(eos), TOKEN_MODEL) >= 0 &&
        (r = tokenizer_declare(load->tokenizer, eos, strlen(eos),
                               (struct added_options){.special = true}, error)) < 0)
        return r;
    return add_sentencepiece_steps(load->tokenizer, false, error);
}

/*
 * Returns the token id under `key`, such as eos_token_id, or -1 if there is no such token. Some
 * converters typed these tokens as NORMAL, so one that looks like <...> is declared special.
 */
static int32_t read_special_id(struct load *load, const char *key, int32_t fallback)
{
    const struct vocab *vocab = &load->tokenizer->vocab;
    int32_t id = (int32_t)fmin(gguf_number(&load->reader, key, fallback, -1, INFINITY), INT32_MAX);
    if (load->reader.result < 0 || !vocab_is(vocab, id, TOKEN_MODEL))
        return -1;
    const char *piece = vocab_piece(vocab, id);
    size_t size = vocab->tokens[id].size;
    if (piece[0] == '<' && piece[size - 1] == '>' && !vocab_is(vocab, id, TOKEN_SPECIAL)) {
        int r = tokenizer_declare(load->tokenizer, piece, size,
                                  (struct added_options){.special = true}, load->reader.error);
        load->reader.result = MIN(r, 0);
    }
    return id;
}

static int read_tokenizer(struct load *load, struct error *error)
{
    struct gguf_reader *reader = &load->reader;
    const char *model = gguf_string(reader, "model", NULL) ?: "none";
    /* Ollama's converter calls Gemma 4's tokenizer "llama". */
    if (strcmp(model, "llama") == 0 && strcmp(load->architecture, "gemma4") == 0)
        model = "gemma4";
    bool is_sentencepiece = strcmp(model, "llama") == 0, is_gemma4 = strcmp(model, "gemma4") == 0;
    load->tokens = gguf_strings(reader, "tokens");
    load->types = gguf_numbers(reader, "token_type");
    if (!is_sentencepiece && !is_gemma4 && strcmp(model, "gpt2") != 0)
        GGUF_FAIL(reader, ENOTSUP,
                  "the tokenizer '%.64s' is not supported; llama (SentencePiece), gpt2 (BPE) and "
                  "gemma4 are",
                  model);
    if (load->types.n > 0 && load->types.n < load->tokens.n)
        GGUF_FAIL(reader, EINVAL, "it has %zu tokens but %zu types", load->tokens.n, load->types.n);
    int r = reader->result;
    if (r < 0 || (r = (is_sentencepiece ? load_sentencepiece
                       : is_gemma4      ? load_gemma4
                                        : load_byte_level)(load, error)) < 0)
        return r;

    struct tokenizer *tokenizer = load->tokenizer;
    int32_t bos = read_special_id(load, "bos_token_id", is_sentencepiece ? 1 : -1);
    /* Gemma 4 needs its BOS, though early conversions say that it has none. */
    bool adds_bos = gguf_number(reader, "add_bos_token", load->adds_bos, 0, 1) > 0 || is_gemma4;
    tokenizer->bos = adds_bos ? bos : -1;
    tokenizer->eos = read_special_id(load, "eos_token_id", is_sentencepiece ? 2 : -1);
    read_special_id(load, "eot_token_id", -1);
    read_special_id(load, "eom_token_id", -1);
    if (is_sentencepiece)
        tokenizer->bpe.unk = read_special_id(load, "unknown_token_id", 0);
    if (reader->result < 0)
        return reader->result;

    presets_restore_options(tokenizer, load->architecture);
    return tokenizer_finish(tokenizer, error);
}

int tokenizer_load_gguf(const struct gguf *file, struct tokenizer **out, struct error *error)
{
    *out = NULL;
    CLEANUP(tokenizer_freep) struct tokenizer *tokenizer = tokenizer_new();
    struct load load = {.tokenizer = tokenizer, .reader = {file, NULL, error, 0}};
    load.architecture = gguf_string(&load.reader, "general.architecture", NULL) ?: "";
    load.reader.prefix = "tokenizer.ggml";
    int r = read_tokenizer(&load, error);
    if (r < 0)
        return error_wrap(error, r, "%s", file->path);
    *out = TAKE(tokenizer);
    return 0;
}
