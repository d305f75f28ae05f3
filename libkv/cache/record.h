/*
 * A page outside the pool, as the lower tiers and exports hold it: its key, its bytes, and a
 * checksum of both. Whatever is wrong with a record, the only consequence is a recompute.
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

/* Makes `buf` an unsealed record, whose bytes the caller fills. */
struct record *record_start(struct buf *buf, const struct page_key *key, size_t page_bytes);
void record_seal(struct buf *buf);

/* NULL unless `buf` has the size of a record of such a page. */
static inline const struct record *record_in(const struct buf *buf, size_t page_bytes)
{
    return buf->size == sizeof(struct record) + page_bytes ? (struct record *)buf->data : NULL;
}

bool record_is_valid(const struct buf *buf, const struct page_key *key, size_t page_bytes);
