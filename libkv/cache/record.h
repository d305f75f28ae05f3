/*
 * A record is a page outside the pool, as the lower tiers and exports store it: the key, the KV
 * bytes, and a checksum of both. A damaged record costs only a recompute.
 */
#pragma once

#include "common/base/checksum.h"
#include "libkv/cache/key.h"

struct record {
    struct checksum checksum; /* of all that follows */
    char magic[16];
    struct page_key key;
    char bytes[];
};

/* Makes `buf` a record. The caller fills in `bytes`, and then record_seal sets the checksum. */
struct record *record_start(struct buf *buf, const struct page_key *key, size_t page_bytes);
void record_seal(struct buf *buf);

/* The record in `buf`, unchecked; or NULL if its size is wrong for `page_bytes`. */
static inline const struct record *record_in(const struct buf *buf, size_t page_bytes)
{
    return buf->size == sizeof(struct record) + page_bytes ? (struct record *)buf->data : NULL;
}

bool record_is_valid(const struct buf *buf, const struct page_key *key, size_t page_bytes);
