/*
 * Byte-pair encoding of one word from the pre-tokenizer. Each character becomes a symbol, which is
 * a token id, and the rules of merges.h then join neighbouring symbols.
 */
#pragma once

#include "libkv/tokenizer/byte_level.h"
#include "libkv/tokenizer/merges.h"

/* Values of bpe.unk other than a token id. They say what happens to a character with no token. */
enum {
    BPE_UNK_DROP = -1,    /* The character is left out. */
    BPE_UNK_MISSING = -2, /* Encoding fails: unk_token is not in the vocabulary. */
};

struct bpe {
    const struct vocab *vocab;
    struct merges merges;
    int32_t unk;
    bool unk_is_control; /* `unk` is also BOS or EOS, so untrusted text must not produce it. */
    bool fuse_unk;       /* One `unk` stands for a whole run of unknown characters. */
    bool byte_fallback;  /* An unknown character is first tried as the tokens <0x00> to <0xFF>. */
    bool ignore_merges;  /* A word that is in the vocabulary is one token, without merging. */

    /* Token ids or -1, filled by bpe_finish: by code point, and by byte for <0x00> to <0xFF>. */
    int32_t char_ids[BYTE_LEVEL_END], byte_ids[256];
};

/* Call once the vocabulary is complete and the merges are reserved. */
void bpe_finish(struct bpe *bpe);

/* One thread's working memory for one text. Its size is bounded, however long the words are. */
struct bpe_scratch {
    struct tokens symbols;
    struct merges_scratch merges;
    struct bpe_cache_entry *cache;
    size_t n_cache_entries;
};

void bpe_scratch_init(struct bpe_scratch *scratch, size_t text_size);
void bpe_scratch_free(struct bpe_scratch *scratch);

/* Appends the ids of a word. A word that is not `trusted` is encoded without control tokens. */
int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t size,
               bool trusted, struct tokens *out, struct error *error);
