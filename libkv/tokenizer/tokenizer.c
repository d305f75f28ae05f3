/* Builds a tokenizer and runs its pipeline. File formats are the job of the load*.c files. */
#include "libkv/tokenizer/tokenizer.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/tokenizer/builder.h"

DEFINE_CLEANUP(struct pattern_scratch *, pattern_scratch_free)

struct tokenizer *tokenizer_new(void)
{
    struct tokenizer *tokenizer = xcalloc(1, sizeof *tokenizer);
    tokenizer->bos = tokenizer->eos = -1;
    tokenizer->bpe = (struct bpe){.vocab = &tokenizer->vocab, .unk = BPE_UNK_DROP};
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    vocab_free(&tokenizer->vocab);
    added_free(&tokenizer->declared);
    added_free(&tokenizer->raw_tokens);
    normalizer_free(&tokenizer->normalizer);
    added_free(&tokenizer->normalized_tokens);
    pretokenizer_free(&tokenizer->pretokenizer);
    merges_free(&tokenizer->bpe.merges);
    decoder_free(&tokenizer->decoder);
    free(tokenizer);
}

int tokenizer_declare(struct tokenizer *tokenizer, const char *piece, size_t size,
                      struct added_options options, struct error *error)
{
    struct vocab *vocab = &tokenizer->vocab;
    if (size == 0 || size > ADDED_SIZE_MAX)
        return error_set(error, EINVAL, "an added token must have 1 to %d bytes, not %zu",
                         ADDED_SIZE_MAX, size);
    int32_t id = vocab_find(vocab, piece, size, TOKEN_MODEL | TOKEN_ADDED);
    if (id < 0) {
        id = vocab->n_tokens;
        int r = vocab_add(vocab, piece, size, id, TOKEN_ADDED, error);
        if (r < 0)
            return r;
    }
    vocab->tokens[id].kind |= TOKEN_ADDED | (options.special ? TOKEN_SPECIAL : 0);
    added_add(&tokenizer->declared, (struct added_token){.id = id, .options = options});
    return id;
}

static bool is_space(const char *text, size_t size)
{
    return size > 0 && unicode_skip_space(text, 0, size) == size;
}

/* Whether a piece is all white space, either as it is or once decoded. */
static bool is_blank(const struct tokenizer *tokenizer, const struct span *piece)
{
    CLEANUP(buf_free) struct buf decoded = {0};
    decoder_run(&tokenizer->decoder, piece->data, piece->size, false, &decoded);
    return is_space(piece->data, piece->size) || is_space(decoded.data, decoded.size);
}

/*
 * Computes the text that an added token matches, and adds the token to the raw or the normalised
 * matcher. Marks the token as a control token unless it is white space.
 */
static int add_to_matcher(struct tokenizer *tokenizer, struct added_token token,
                          struct pattern_scratch *scratch, struct error *error)
{
    struct token *entry = &tokenizer->vocab.tokens[token.id];
    const struct span piece = {.data = vocab_piece(&tokenizer->vocab, token.id),
                               .size = entry->size};
    struct span text = piece;
    CLEANUP(prompt_free) struct prompt storage = {0};
    if (token.options.normalized) {
        int r = normalizer_run(&tokenizer->normalizer, scratch, &text, &storage, error);
        if (r < 0)
            return error_wrap(error, r, "added token %d", token.id);
    }
    if (text.size == 0)
        return error_set(error, EINVAL, "added token %d is empty once normalized", token.id);

    if (!is_blank(tokenizer, &piece)) {
        entry->kind |= TOKEN_CONTROL;
        /* A space that the normaliser prepends is not part of the token, and may be untrusted. */
        bool is_prefixed = text.size > piece.size &&
                           memcmp(text.data + text.size - piece.size, piece.data, piece.size) == 0;
        token.n_trusted = is_prefixed ? piece.size : text.size;
    }
    buf_add(&token.text, text.data, text.size);
    added_add(token.options.normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens,
              token);
    return 0;
}

int tokenizer_finish(struct tokenizer *tokenizer, struct error *error)
{
    if (tokenizer->bos >= 0 &&
        !vocab_is(&tokenizer->vocab, tokenizer->bos, TOKEN_MODEL | TOKEN_ADDED))
        return error_set(error, EINVAL, "no token has the id %d, which is to start every text",
                         tokenizer->bos);
    CLEANUP(pattern_scratch_freep) struct pattern_scratch *scratch = pattern_scratch_new();
    CLEANUP(freep) bool *is_added = xcalloc(tokenizer->vocab.n_ids, sizeof *is_added);
    /* Iterate backwards, because a token's last declaration decides its options. */
    for (size_t i = tokenizer->declared.n; i-- > 0;) {
        struct added_token token = tokenizer->declared.tokens[i];
        int r = is_added[token.id] ? 0 : add_to_matcher(tokenizer, token, scratch, error);
        if (r < 0)
            return r;
        is_added[token.id] = true;
    }
    added_free(&tokenizer->declared);
    added_finish(&tokenizer->raw_tokens);
    added_finish(&tokenizer->normalized_tokens);

    struct bpe *bpe = &tokenizer->bpe;
    bpe->unk_is_control = bpe->unk == tokenizer->bos || bpe->unk == tokenizer->eos;
    bpe_finish(bpe);
    return 0;
}

int32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->vocab.n_ids;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer)
{
    return tokenizer->eos;
}

int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *piece)
{
    return vocab_find(&tokenizer->vocab, piece, strlen(piece), TOKEN_ADDED);
}

bool tokenizer_is_added(const struct tokenizer *tokenizer, int32_t id)
{
    return vocab_is(&tokenizer->vocab, id, TOKEN_ADDED);
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    return vocab_is(&tokenizer->vocab, id, TOKEN_SPECIAL);
}

/* The mutable state of one call of tokenizer_encode. */
struct encoder {
    const struct tokenizer *tokenizer;
    struct pretokenizer_run pretokenizing;
    struct bpe_scratch merging;
    bool trusted; /* whether every byte of the segment being encoded is trusted */
    struct tokens *out;
};

static int encode_word(struct pretokenizer_run *run, const char *word, size_t size)
{
    struct encoder *encoder = CONTAINER_OF(run, struct encoder, pretokenizing);
    return bpe_encode(&encoder->tokenizer->bpe, &encoder->merging, word, size, encoder->trusted,
                      encoder->out, run->error);
}

/* Emits the added tokens in `text`, and calls `encode_plain` on the segments between them. */
static int encode_around(struct encoder *encoder, const struct added *added,
                         const struct span *text,
                         int (*encode_plain)(struct encoder *encoder, struct span text))
{
    for (struct added_iter iter = {0}; added_next(added, text, &iter);) {
        int r = iter.plain.size > 0 ? encode_plain(encoder, iter.plain) : 0;
        if (r < 0)
            return r;
        if (iter.id >= 0)
            tokens_add(encoder->out, iter.id);
    }
    return 0;
}

static int encode_normalized(struct encoder *encoder, struct span text)
{
    return pretokenizer_split(&encoder->pretokenizing, &text);
}

static int encode_raw(struct encoder *encoder, struct span text)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    encoder->trusted = span_is_trusted(&text, 0, text.size);
    /*
     * Tracking origins doubles the normaliser's work, and only normalised added tokens need them.
     */
    if (encoder->trusted || tokenizer->normalized_tokens.n == 0)
        text.trusted = NULL;
    CLEANUP(prompt_free) struct prompt storage = {0};
    int r = normalizer_run(&tokenizer->normalizer, encoder->pretokenizing.scratch, &text, &storage,
                           encoder->pretokenizing.error);
    if (r < 0)
        return r;
    return encode_around(encoder, &tokenizer->normalized_tokens, &text, encode_normalized);
}

int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                     const char *trusted, struct tokens *out, struct error *error)
{
    if (size == 0)
        return 0;
    size_t n_valid = utf8_valid_prefix(text, size);
    if (n_valid < size)
        return error_set(error, EILSEQ, "the text is not valid UTF-8 at byte %zu", n_valid);

    CLEANUP(pattern_scratch_freep) struct pattern_scratch *scratch = pattern_scratch_new();
    struct encoder encoder = {
        .tokenizer = tokenizer,
        .pretokenizing = {&tokenizer->pretokenizer, scratch, encode_word, error, NULL},
        .out = out,
    };
    bpe_scratch_init(&encoder.merging, size);
    size_t n_before = out->n;
    int r = encode_around(&encoder, &tokenizer->raw_tokens,
                          &(struct span){text, size, trusted, true}, encode_raw);
    if (r < 0)
        out->n = n_before;
    pretokenizer_run_free(&encoder.pretokenizing);
    bpe_scratch_free(&encoder.merging);
    return r;
}

void tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, bool first, struct buf *out)
{
    const struct vocab *vocab = &tokenizer->vocab;
    /*
     * A model may have more logits than the vocabulary has tokens. Such an id decodes to nothing.
     */
    if (!vocab_is(vocab, id, TOKEN_MODEL | TOKEN_ADDED))
        return;
    if (tokenizer->separates_tokens && !first)
        buf_add(out, " ", 1);
    const char *piece = vocab_piece(vocab, id);
    size_t size = vocab->tokens[id].size;
    if (vocab_is(vocab, id, TOKEN_SPECIAL)) {
        buf_add(out, piece, size);
        return;
    }
    /* A normalised added token decodes from its normal form, including any prepended space. */
    const struct added *normalized = &tokenizer->normalized_tokens;
    for (size_t i = 0; vocab_is(vocab, id, TOKEN_ADDED) && i < normalized->n; i++) {
        if (normalized->tokens[i].id == id) {
            piece = normalized->tokens[i].text.data;
            size = normalized->tokens[i].text.size;
        }
    }
    decoder_run(&tokenizer->decoder, piece, size, first, out);
}
