#include "common/base/hash.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "common/base/alloc.h"

struct hash {
    EVP_MD_CTX *context;
};

/* These calls fail only without memory, or where libcrypto is installed without the algorithm. */
static void require(int ok)
{
    if (!ok) {
        fputs("libcrypto cannot hash\n", stderr);
        abort();
    }
}

struct hash *hash_new(enum hash_kind kind)
{
    struct hash *hash = xmalloc(sizeof *hash);
    hash->context = EVP_MD_CTX_new();
    require(hash->context != NULL);
    require(EVP_DigestInit_ex(hash->context, kind == HASH_SHA1 ? EVP_sha1() : EVP_sha256(), NULL));
    return hash;
}

void hash_free(struct hash *hash)
{
    if (!hash)
        return;
    EVP_MD_CTX_free(hash->context);
    free(hash);
}

void hash_add(struct hash *hash, const void *bytes, size_t size)
{
    require(EVP_DigestUpdate(hash->context, bytes, size));
}

size_t hash_finish(struct hash *hash, uint8_t digest[static HASH_SIZE_MAX])
{
    unsigned size;
    require(EVP_DigestFinal_ex(hash->context, digest, &size));
    require(EVP_DigestInit_ex(hash->context, NULL, NULL));
    return size;
}
