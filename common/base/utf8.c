#include "common/base/utf8.h"

size_t utf8_decode(const char *text, size_t size, int32_t *code)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned lead = bytes[0];
    if (lead < 0xc2 || lead > 0xf4) {
        *code = lead < 0x80 ? (int32_t)lead : UTF8_INVALID;
        return 1;
    }

    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    /* The second byte's range is what rules out overlong forms, surrogates and U+110000. */
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    uint32_t value = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i == size || bytes[i] < low || bytes[i] > high) {
            *code = i == size ? UTF8_INCOMPLETE : UTF8_INVALID;
            return i;
        }
        value = value << 6 | (bytes[i] & 0x3f);
    }
    *code = (int32_t)value;
    return length;
}

size_t utf8_encode(int32_t code, char out[static 4])
{
    static const unsigned char leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(leads[length] | code);
    return length;
}

size_t utf8_valid_prefix(const char *text, size_t size)
{
    size_t at = 0;
    while (at < size) {
        int32_t code = (unsigned char)text[at];
        size_t length = code < 0x80 ? 1 : utf8_decode(text + at, size - at, &code);
        if (code < 0)
            break;
        at += length;
    }
    return at;
}
