#include "libkv/cache/record.h"

static const char magic[16] = "kvserved page 1";

static struct checksum checksum_of(const struct buf *buf)
{
    size_t start = offsetof(struct record, magic);
    return checksum_extend((struct checksum){0}, buf->data + start, buf->size - start);
}

struct record *record_start(struct buf *buf, const struct page_key *key, size_t page_bytes)
{
    buf_truncate(buf, 0);
    struct record *record = (struct record *)buf_extend(buf, sizeof *record + page_bytes);
    memcpy(record->magic, magic, sizeof magic);
    record->key = *key;
    return record;
}

void record_seal(struct buf *buf)
{
    ((struct record *)buf->data)->checksum = checksum_of(buf);
}

bool record_is_valid(const struct buf *buf, const struct page_key *key, size_t page_bytes)
{
    const struct record *record = record_in(buf, page_bytes);
    if (!record || memcmp(record->magic, magic, sizeof magic) != 0 || !key_equal(&record->key, key))
        return false;
    struct checksum checksum = checksum_of(buf);
    return memcmp(&record->checksum, &checksum, sizeof checksum) == 0;
}
