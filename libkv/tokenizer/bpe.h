/* One word to tokens: its characters become symbols, which the merges then join. */
#pragma once

#include "libkv/tokenizer/alphabet.h"
#include "libkv/tokenizer/merges.h"

/* What `unk` may be, other than an id. */
enum {
    BPE_UNK_DROP = -1,    /* a character that has no token is left out */
    BPE_UNK_MISSING = -2, /* it is an error, since the token named for it does not exist */
};

struct bpe {
    const struct vocab *vocab;
    struct merges merges;
    int32_t unk;
    bool unk_is_control; /* It has another job too, so untrusted text must not give it. */
    bool fuse_unk;       /* One `unk` stands for a whole run. */
    bool byte_fallback;  /* Before `unk`, try the tokens <0x00> to <0xFF>. */
    bool ignore_merges;  /* A word that is a token is not taken apart. */

    /* Filled by bpe_finish: ids, or -1. */
    int32_t letters[ALPHABET_END], bytes[256];
};

/* Call once the vocabulary is complete and the merges are reserved. */
void bpe_finish(struct bpe *bpe);

/* One thread's working memory. Its size has a bound, however long the words are. */
struct bpe_scratch {
    struct tokens symbols;
    struct merges_scratch merges;
    struct bpe_memo *memos;
    size_t n_memos;
};

void bpe_scratch_init(struct bpe_scratch *scratch, size_t text_size);
void bpe_scratch_free(struct bpe_scratch *scratch);

/* Appends the ids of a word. One that is not `trusted` is spelt without control tokens. */
int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t size,
               bool trusted, struct tokens *out, struct error *error);
