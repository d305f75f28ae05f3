/*
 * A word may be a whole text: SentencePiece vocabularies split nothing beforehand, and anyone can
 * type a million letters. Three things keep that fast and small.
 *
 * - A long word is cut into pieces wherever no merge could reach across, which changes nothing.
 * - The ids of short pieces are remembered for the rest of the text.
 * - A piece that is still very long is merged through a sliding window. Only tokens well before the
 *   window's end are kept, and the rest is merged again with what follows. That is exact unless a
 *   symbol changes a token more than a margin before it, which takes an unbroken chain of merges,
 *   thousands of symbols long, in which each outranks the one to its left.
 */
#include "libkv/tokenizer/bpe.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

enum { MARGIN_MIN = 2048, MARGIN_TOKENS = 4, WINDOW_MARGINS = 8 };
enum { MEMOS_MAX = 1 << 14, TEXT_PER_MEMO = 32 };

struct bpe_memo {
    char piece[29];
    uint8_t size, n_ids;
    bool trusted;
    int32_t ids[8];
};

/* What stays the same throughout a word. */
struct job {
    const struct bpe *bpe;
    struct bpe_scratch *scratch;
    unsigned barred; /* kinds of token */
    struct tokens *out;
    struct error *error;
};

void bpe_finish(struct bpe *bpe)
{
    char spelling[8];
    for (int32_t code = 0; code < ALPHABET_END; code++)
        bpe->letters[code] =
            vocab_find(bpe->vocab, spelling, utf8_encode(code, spelling), TOKEN_MODEL);
    for (unsigned byte = 0; byte < ARRAY_SIZE(bpe->bytes); byte++) {
        int size = snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->bytes[byte] =
            bpe->byte_fallback ? vocab_find(bpe->vocab, spelling, size, TOKEN_MODEL) : -1;
    }
}

void bpe_scratch_init(struct bpe_scratch *scratch, size_t text_size)
{
    *scratch = (struct bpe_scratch){.n_memos = 1};
    while (scratch->n_memos < MIN(text_size / TEXT_PER_MEMO, MEMOS_MAX))
        scratch->n_memos *= 2;
    scratch->memos = xcalloc(scratch->n_memos, sizeof *scratch->memos);
}

void bpe_scratch_free(struct bpe_scratch *scratch)
{
    tokens_free(&scratch->symbols);
    merges_scratch_free(&scratch->merges);
    free(TAKE(scratch->memos));
}

struct letter {
    int32_t code, id; /* id is -1 if the character is not a token */
    size_t size;
};

static inline struct letter read_letter(const struct bpe *bpe, const char *text, size_t size)
{
    struct letter letter = {.code = (unsigned char)text[0], .size = 1};
    if (letter.code >= 0x80)
        letter.size = utf8_decode(text, size, &letter.code);
    letter.id = letter.code < ALPHABET_END ? bpe->letters[letter.code]
                                           : vocab_find(bpe->vocab, text, letter.size, TOKEN_MODEL);
    return letter;
}

static bool is_allowed(const struct job *job, int32_t id)
{
    return id >= 0 && !(job->barred && vocab_is(job->bpe->vocab, id, job->barred));
}

/* For a token that is the last way left to write something: only a special one is worse than none.
 */
static bool is_tolerated(const struct job *job, int32_t id)
{
    return is_allowed(job, id) || (id >= 0 && !vocab_is(job->bpe->vocab, id, TOKEN_SPECIAL));
}

static bool add_bytes(const struct job *job, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (!is_tolerated(job, job->bpe->bytes[(unsigned char)bytes[i]]))
            return false;
    for (size_t i = 0; i < size; i++)
        tokens_add(&job->scratch->symbols, job->bpe->bytes[(unsigned char)bytes[i]]);
    return true;
}

/* Turns the symbols into tokens, except for at least `n_left` at the end. */
static void merge_symbols(const struct job *job, size_t n_left)
{
    struct tokens *symbols = &job->scratch->symbols;
    size_t n_done = merges_apply(&job->bpe->merges, job->bpe->vocab, job->barred, symbols,
                                 symbols->n - n_left, &job->scratch->merges, job->out);
    symbols->n -= n_done;
    if (symbols->n)
        memmove(symbols->ids, symbols->ids + n_done, symbols->n * sizeof *symbols->ids);
}

static int merge_piece(const struct job *job, const char *piece, size_t size)
{
    const struct bpe *bpe = job->bpe;
    struct tokens *symbols = &job->scratch->symbols;
    size_t margin = MAX(MARGIN_MIN, MARGIN_TOKENS * bpe->merges.longest);
    /* As in `tokenizers`, an `unk` waits for the next known character; bytes overtake it. */
    bool owes_unk = false;
    for (size_t at = 0; at < size;) {
        struct letter letter = read_letter(bpe, piece + at, size - at);
        if (!is_allowed(job, letter.id) && add_bytes(job, piece + at, letter.size)) {
            /* Spelt as bytes. */
        } else if (is_tolerated(job, letter.id)) {
            if (owes_unk)
                tokens_add(symbols, bpe->unk);
            owes_unk = false;
            tokens_add(symbols, letter.id);
        } else if (bpe->unk == BPE_UNK_MISSING) {
            return error_set(job->error, EINVAL,
                             "the tokenizer has no token for U+%04X, and its unk_token is not in "
                             "its vocabulary",
                             (unsigned)letter.code);
        } else if (bpe->unk != BPE_UNK_DROP && !(job->barred && bpe->unk_is_control)) {
            if (owes_unk && !bpe->fuse_unk)
                tokens_add(symbols, bpe->unk);
            owes_unk = true;
        }
        at += letter.size;
        if (symbols->n >= WINDOW_MARGINS * margin)
            merge_symbols(job, margin);
    }
    if (owes_unk)
        tokens_add(symbols, bpe->unk);
    merge_symbols(job, 0);
    return 0;
}

static int encode_piece(const struct job *job, const char *piece, size_t size)
{
    struct bpe_memo *memo = job->scratch->memos;
    if (size > sizeof memo->piece)
        return merge_piece(job, piece, size);
    memo += vocab_hash(piece, size) & (job->scratch->n_memos - 1);
    if (memo->size == size && memo->trusted == !job->barred &&
        memcmp(memo->piece, piece, size) == 0) {
        for (size_t i = 0; i < memo->n_ids; i++)
            tokens_add(job->out, memo->ids[i]);
        return 0;
    }

    size_t n_before = job->out->n;
    int r = merge_piece(job, piece, size);
    size_t n_ids = job->out->n - n_before;
    if (r < 0 || n_ids == 0 || n_ids > ARRAY_SIZE(memo->ids))
        return r;
    *memo = (struct bpe_memo){.size = size, .n_ids = n_ids, .trusted = !job->barred};
    memcpy(memo->piece, piece, size);
    memcpy(memo->ids, job->out->ids + n_before, n_ids * sizeof *memo->ids);
    return 0;
}

/* Cuts only between characters that are their own symbols, since seams know of no others. */
static int encode_pieces(const struct job *job, const char *word, size_t size)
{
    size_t start = 0;
    int32_t before = -1;
    for (size_t at = 0; at < size;) {
        struct letter letter = read_letter(job->bpe, word + at, size - at);
        int32_t after = is_allowed(job, letter.id) ? letter.code : -1;
        if (before >= 0 && after >= 0 && !merges_may_join(&job->bpe->merges, before, after)) {
            int r = encode_piece(job, word + start, at - start);
            if (r < 0)
                return r;
            start = at;
        }
        before = after;
        at += letter.size;
    }
    return encode_piece(job, word + start, size - start);
}

int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t size,
               bool trusted, struct tokens *out, struct error *error)
{
    const struct job job = {bpe, scratch, trusted ? 0 : TOKEN_CONTROL, out, error};
    if (bpe->ignore_merges && size <= VOCAB_SPELLING_MAX) {
        int32_t id = vocab_find(bpe->vocab, word, size, TOKEN_MODEL);
        if (is_allowed(&job, id)) {
            tokens_add(out, id);
            return 0;
        }
    }
    bool is_short = size <= sizeof scratch->memos->piece;
    return is_short ? encode_piece(&job, word, size) : encode_pieces(&job, word, size);
}
