/* Fast hashes that guard against accidents, not attackers: the one home of xxHash. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The same bytes on every machine. */
struct checksum {
    uint8_t bytes[16];
};

struct checksum_text {
    char text[2 * sizeof(struct checksum) + 1];
};

/* A link of a chain that starts from a zeroed struct. Where the pieces were cut matters. */
struct checksum checksum_extend(struct checksum earlier, const void *bytes, size_t size);

struct checksum_text checksum_hex(struct checksum checksum);
