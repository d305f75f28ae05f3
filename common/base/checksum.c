#include "common/base/checksum.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

struct checksum checksum_extend(struct checksum earlier, const void *bytes, size_t size)
{
    XXH128_canonical_t pair[2], both;
    memcpy(&pair[0], &earlier, sizeof earlier);
    XXH128_canonicalFromHash(&pair[1], XXH3_128bits(bytes, size));
    XXH128_canonicalFromHash(&both, XXH3_128bits(pair, sizeof pair));
    memcpy(&earlier, &both, sizeof earlier);
    return earlier;
}

struct checksum_text checksum_hex(struct checksum checksum)
{
    struct checksum_text hex;
    for (size_t i = 0; i < sizeof checksum.bytes; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", checksum.bytes[i]);
    return hex;
}
