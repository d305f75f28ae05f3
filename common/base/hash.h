/* Cryptographic hashes: the one home of libcrypto. */
#pragma once

#include <stdint.h>

#include "common/base/macros.h"

enum hash_kind {
    HASH_SHA256,
    HASH_SHA1, /* Only to check files that git has named. */
};

enum { HASH_SIZE_MAX = 32 };

struct hash;

struct hash *hash_new(enum hash_kind kind);
void hash_free(struct hash *hash);
DEFINE_CLEANUP(struct hash *, hash_free)

void hash_add(struct hash *hash, const void *bytes, size_t size);

/* Writes the digest, returns its size, and starts the hash afresh. */
size_t hash_finish(struct hash *hash, uint8_t digest[static HASH_SIZE_MAX]);
