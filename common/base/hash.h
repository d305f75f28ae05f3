/* Cryptographic hashes. This is the only module that uses libcrypto. */
#pragma once

#include <stdint.h>

#include "common/base/macros.h"

enum hash_kind {
    HASH_SHA256,
    HASH_SHA1, /* only to verify git blob ids */
};

enum { HASH_SIZE_MAX = 32 };

struct hash;

struct hash *hash_new(enum hash_kind kind);
void hash_free(struct hash *hash);
DEFINE_CLEANUP(struct hash *, hash_free)

void hash_add(struct hash *hash, const void *bytes, size_t size);

/* Writes the digest, returns its size, and resets the hash for reuse. */
size_t hash_finish(struct hash *hash, uint8_t digest[static HASH_SIZE_MAX]);
