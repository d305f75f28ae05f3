/* Fast non-cryptographic checksums. This is the only module that uses xxHash. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A 128-bit XXH3 hash in canonical byte order, so it is the same on every machine. */
struct checksum {
    uint8_t bytes[16];
};

struct checksum_text {
    char text[2 * sizeof(struct checksum) + 1];
};

/*
 * Chains `bytes` onto the checksum `earlier`, which starts as a zeroed struct. The result depends
 * on how the data was split between calls.
 */
struct checksum checksum_extend(struct checksum earlier, const void *bytes, size_t size);

struct checksum_text checksum_hex(struct checksum checksum);
