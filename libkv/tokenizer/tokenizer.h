/*
 * Text to token ids and back, as the `tokenizers` library does it for the same tokenizer.json.
 *
 *   text -> added tokens -> normaliser -> normalised added tokens -> pre-tokenizer -> BPE -> ids
 *
 * A token's piece is its string in the vocabulary, such as "<0x0A>", before decoding. A control
 * token is an added token that is not just white space. Only trusted text, such as a chat
 * template's own, can produce a control token.
 *
 * A loaded tokenizer is immutable, so any number of threads may use it at once.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

struct gguf;
struct tokenizer;

/*
 * Reads folder/tokenizer.json. As transformers does, also applies tokenizer_config.json,
 * special_tokens_map.json and config.json where they exist.
 */
int tokenizer_load(const char *folder, struct tokenizer **out, struct error *error);
/* Copies what it needs, so `file` may be closed afterwards. */
int tokenizer_load_gguf(const struct gguf *file, struct tokenizer **out, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);
DEFINE_CLEANUP(struct tokenizer *, tokenizer_free)

/* One more than the highest id. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);

/* The BOS token that starts a raw prompt, or -1 if this tokenizer adds none. */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);

/* The id of the configured eos_token, or -1. */
int32_t tokenizer_eos(const struct tokenizer *tokenizer);

/* The id of the added token with this piece, or -1. */
int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *piece);

bool tokenizer_is_added(const struct tokenizer *tokenizer, int32_t id);

/* Whether `id` is an added token marked special, which a reply does not print. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/*
 * Appends the ids of `text`, without BOS, in O(size log size) time.
 *
 * `trusted` is NULL, to trust everything, or has a 1 or 0 for each byte of `text`. A control token
 * is produced only from bytes that are all trusted, unless the token is not special and is the only
 * way to encode one character. Text that contains no control token gets the same ids either way.
 */
int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                     const char *trusted, struct tokens *out, struct error *error);

/*
 * Appends the bytes of one token, which need not be whole characters. A special token gives its
 * piece. `first` says that the token starts a text, where some decoders drop the space that
 * encoding prepended.
 */
void tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, bool first, struct buf *out);
