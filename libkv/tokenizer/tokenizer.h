/*
 * Text to token ids and back, as the `tokenizers` library does it for the same tokenizer.json.
 *
 * A loaded tokenizer never changes, so any number of threads may use one at once.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

struct gguf;
struct tokenizer;

/* Reads folder/tokenizer.json, as changed by whichever of transformers' other files are there. */
int tokenizer_load(const char *folder, struct tokenizer **out, struct error *error);
/* Keeps nothing of the file. */
int tokenizer_load_gguf(const struct gguf *file, struct tokenizer **out, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);
DEFINE_CLEANUP(struct tokenizer *, tokenizer_free)

/* One more than the highest id. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);

/* The id that a raw prompt starts with, or -1 if this tokenizer adds none. */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);

/* The id of the configured eos_token, or -1. */
int32_t tokenizer_eos(const struct tokenizer *tokenizer);

/* The id of the added token with this spelling, or -1. */
int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *spelling);

bool tokenizer_is_added(const struct tokenizer *tokenizer, int32_t id);

/* Whether `id` is an added token marked special, which a reply does not print. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/*
 * Appends the ids of `text`, and no BOS. Time is linear in `size`, to within a logarithm.
 *
 * `trusted` is NULL, or has a byte for each of the text's. An added token matches only where all of
 * its bytes are trusted; that is all that trust decides.
 */
int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                     const char *trusted, struct tokens *out, struct error *error);

/*
 * Appends the bytes of one token, which need not be whole characters. Special tokens give their
 * spelling. `first` says that it starts a text, where some decoders drop the space that encoding
 * added.
 */
void tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, bool first, struct buf *out);
