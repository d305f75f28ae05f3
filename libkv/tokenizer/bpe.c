/*
 * A word may be a whole text, because SentencePiece vocabularies have no pre-tokenizer and a user
 * can send a million letters in a row. Three techniques bound the time and memory.
 *
 * - A long word is cut into chunks at character boundaries that no merge rule crosses. This does
 *   not change the result.
 * - A direct-mapped cache keeps the ids of short chunks for the rest of the text.
 * - A chunk that is still very long is merged through a sliding window. Tokens that end at least a
 *   margin before the window's end are emitted, and the remaining symbols are merged again with the
 *   text that follows. The result is exact unless a symbol changes a token more than a margin to
 *   its left. That would take an unbroken chain of merges, thousands of symbols long, in which each
 *   merge outranks the merge to its left.
 */
#include "libkv/tokenizer/bpe.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

/* The margin is MARGIN_MIN symbols, or MARGIN_TOKENS of the longest token if that is more. */
enum { MARGIN_MIN = 2048, MARGIN_TOKENS = 4, WINDOW_MARGINS = 8 };
enum { CACHE_ENTRIES_MAX = 1 << 14, TEXT_BYTES_PER_CACHE_ENTRY = 32 };

struct bpe_cache_entry {
    char chunk[29];
    uint8_t size, n_ids;
    bool trusted;
    int32_t ids[8];
};

/* The state for encoding one word. */
struct job {
    const struct bpe *bpe;
    struct bpe_scratch *scratch;
    unsigned banned; /* the kinds of token (enum token_kind) that must not be produced */
    struct tokens *out;
    struct error *error;
};

void bpe_finish(struct bpe *bpe)
{
    char piece[8];
    for (int32_t code = 0; code < BYTE_LEVEL_END; code++)
        bpe->char_ids[code] = vocab_find(bpe->vocab, piece, utf8_encode(code, piece), TOKEN_MODEL);
    for (unsigned byte = 0; byte < ARRAY_SIZE(bpe->byte_ids); byte++) {
        int size = snprintf(piece, sizeof piece, "<0x%02X>", byte);
        bpe->byte_ids[byte] =
            bpe->byte_fallback ? vocab_find(bpe->vocab, piece, size, TOKEN_MODEL) : -1;
    }
}

void bpe_scratch_init(struct bpe_scratch *scratch, size_t text_size)
{
    *scratch = (struct bpe_scratch){.n_cache_entries = 1};
    while (scratch->n_cache_entries <
           MIN(text_size / TEXT_BYTES_PER_CACHE_ENTRY, CACHE_ENTRIES_MAX))
        scratch->n_cache_entries *= 2;
    scratch->cache = xcalloc(scratch->n_cache_entries, sizeof *scratch->cache);
}

void bpe_scratch_free(struct bpe_scratch *scratch)
{
    tokens_free(&scratch->symbols);
    merges_scratch_free(&scratch->merges);
    free(TAKE(scratch->cache));
}

struct character {
    int32_t code, id; /* id is -1 if the character has no token */
    size_t size;
};

static inline struct character read_character(const struct bpe *bpe, const char *text, size_t size)
{
    struct character character = {.code = (unsigned char)text[0], .size = 1};
    if (character.code >= 0x80)
        character.size = utf8_decode(text, size, &character.code);
    character.id = character.code < BYTE_LEVEL_END
                       ? bpe->char_ids[character.code]
                       : vocab_find(bpe->vocab, text, character.size, TOKEN_MODEL);
    return character;
}

static bool is_allowed(const struct job *job, int32_t id)
{
    return id >= 0 && !(job->banned && vocab_is(job->bpe->vocab, id, job->banned));
}

/*
 * Whether `id` may be used when nothing else can encode a character. A banned token is better than
 * losing the character, unless the token is special.
 */
static bool is_last_resort(const struct job *job, int32_t id)
{
    return is_allowed(job, id) || (id >= 0 && !vocab_is(job->bpe->vocab, id, TOKEN_SPECIAL));
}

/* Byte fallback: adds a <0xNN> symbol for each byte, or adds nothing and returns false. */
static bool add_byte_tokens(const struct job *job, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (!is_last_resort(job, job->bpe->byte_ids[(unsigned char)bytes[i]]))
            return false;
    for (size_t i = 0; i < size; i++)
        tokens_add(&job->scratch->symbols, job->bpe->byte_ids[(unsigned char)bytes[i]]);
    return true;
}

/* Merges the pending symbols and emits their tokens, leaving at least `n_left` symbols pending. */
static void merge_symbols(const struct job *job, size_t n_left)
{
    struct tokens *symbols = &job->scratch->symbols;
    size_t n_done = merges_apply(&job->bpe->merges, job->bpe->vocab, job->banned, symbols,
                                 symbols->n - n_left, &job->scratch->merges, job->out);
    symbols->n -= n_done;
    if (symbols->n)
        memmove(symbols->ids, symbols->ids + n_done, symbols->n * sizeof *symbols->ids);
}

static int merge_chunk(const struct job *job, const char *chunk, size_t size)
{
    const struct bpe *bpe = job->bpe;
    struct tokens *symbols = &job->scratch->symbols;
    size_t margin = MAX(MARGIN_MIN, MARGIN_TOKENS * bpe->merges.longest);
    /*
     * As in `tokenizers`, `unk` is emitted only before the next known character, so byte-fallback
     * tokens in between come before it.
     */
    bool unk_pending = false;
    for (size_t at = 0; at < size;) {
        struct character character = read_character(bpe, chunk + at, size - at);
        if (!is_allowed(job, character.id) && add_byte_tokens(job, chunk + at, character.size)) {
            /* Byte fallback has encoded the character. */
        } else if (is_last_resort(job, character.id)) {
            if (unk_pending)
                tokens_add(symbols, bpe->unk);
            unk_pending = false;
            tokens_add(symbols, character.id);
        } else if (bpe->unk == BPE_UNK_MISSING) {
            return error_set(job->error, EINVAL,
                             "the tokenizer has no token for U+%04X, and its unk_token is not in "
                             "its vocabulary",
                             (unsigned)character.code);
        } else if (bpe->unk != BPE_UNK_DROP && !(job->banned && bpe->unk_is_control)) {
            if (unk_pending && !bpe->fuse_unk)
                tokens_add(symbols, bpe->unk);
            unk_pending = true;
        }
        at += character.size;
        if (symbols->n >= WINDOW_MARGINS * margin)
            merge_symbols(job, margin);
    }
    if (unk_pending)
        tokens_add(symbols, bpe->unk);
    merge_symbols(job, 0);
    return 0;
}

/* Encodes a chunk through the cache. */
static int encode_chunk(const struct job *job, const char *chunk, size_t size)
{
    struct bpe_cache_entry *entry = job->scratch->cache;
    if (size > sizeof entry->chunk)
        return merge_chunk(job, chunk, size);
    entry += vocab_hash(chunk, size) & (job->scratch->n_cache_entries - 1);
    if (entry->size == size && entry->trusted == !job->banned &&
        memcmp(entry->chunk, chunk, size) == 0) {
        for (size_t i = 0; i < entry->n_ids; i++)
            tokens_add(job->out, entry->ids[i]);
        return 0;
    }

    size_t n_before = job->out->n;
    int r = merge_chunk(job, chunk, size);
    size_t n_ids = job->out->n - n_before;
    if (r < 0 || n_ids == 0 || n_ids > ARRAY_SIZE(entry->ids))
        return r;
    *entry = (struct bpe_cache_entry){.size = size, .n_ids = n_ids, .trusted = !job->banned};
    memcpy(entry->chunk, chunk, size);
    memcpy(entry->ids, job->out->ids + n_before, n_ids * sizeof *entry->ids);
    return 0;
}

/*
 * Cuts a word into chunks and encodes each. Never cuts beside a character that needs byte fallback
 * or `unk`, because the boundary filter describes only characters that are tokens.
 */
static int encode_in_chunks(const struct job *job, const char *word, size_t size)
{
    size_t start = 0;
    int32_t before = -1;
    for (size_t at = 0; at < size;) {
        struct character character = read_character(job->bpe, word + at, size - at);
        int32_t after = is_allowed(job, character.id) ? character.code : -1;
        if (before >= 0 && after >= 0 && !merges_may_join(&job->bpe->merges, before, after)) {
            int r = encode_chunk(job, word + start, at - start);
            if (r < 0)
                return r;
            start = at;
        }
        before = after;
        at += character.size;
    }
    return encode_chunk(job, word + start, size - start);
}

int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t size,
               bool trusted, struct tokens *out, struct error *error)
{
    const struct job job = {bpe, scratch, trusted ? 0 : TOKEN_CONTROL, out, error};
    if (bpe->ignore_merges && size <= VOCAB_PIECE_SIZE_MAX) {
        int32_t id = vocab_find(bpe->vocab, word, size, TOKEN_MODEL);
        if (is_allowed(&job, id)) {
            tokens_add(out, id);
            return 0;
        }
    }
    bool is_short = size <= sizeof scratch->cache->chunk;
    return is_short ? encode_chunk(&job, word, size) : encode_in_chunks(&job, word, size);
}
