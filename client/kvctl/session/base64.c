#include "client/kvctl/session/base64.h"

#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buf *out, const unsigned char *bytes, size_t size)
{
    char *text = buf_extend(out, DIV_UP(size, 3) * 4);
    for (size_t at = 0; at < size; at += 3) {
        size_t n = MIN(size - at, 3);
        uint32_t bits =
            bytes[at] << 16 | (n > 1 ? bytes[at + 1] << 8 : 0) | (n > 2 ? bytes[at + 2] : 0);
        *text++ = alphabet[bits >> 18];
        *text++ = alphabet[bits >> 12 & 63];
        *text++ = n > 1 ? alphabet[bits >> 6 & 63] : '=';
        *text++ = n > 2 ? alphabet[bits & 63] : '=';
    }
}

void base64_decode(struct buf *out, const char *text, size_t size)
{
    enum { NONE = 64 };
    unsigned char values[256];
    memset(values, NONE, sizeof values);
    for (int i = 0; i < 64; i++)
        values[(unsigned char)alphabet[i]] = i;

    char *bytes = buf_extend(out, size);
    uint32_t bits = 0, n_bits = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned value = values[(unsigned char)text[i]];
        if (value == NONE)
            continue;
        bits = bits << 6 | value;
        if ((n_bits += 6) >= 8)
            *bytes++ = (char)(bits >> (n_bits -= 8));
    }
    buf_truncate(out, bytes - out->data);
}
