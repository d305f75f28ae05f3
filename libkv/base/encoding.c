#include "base/encoding.h"

#include <string.h>

#include "base/utf8.h"

enum { REPLACEMENT = 0xfffd };

/* Longest first: UTF-32LE's mark starts with UTF-16LE's. */
static const struct form {
    const char *mark;
    size_t mark_size, unit_size;
    bool big_endian;
} forms[] = {
    {"\xff\xfe\0\0", 4, 4, false}, {"\0\0\xfe\xff", 4, 4, true}, {"\xef\xbb\xbf", 3, 1, false},
    {"\xff\xfe", 2, 2, false},     {"\xfe\xff", 2, 2, true},     {"", 0, 1, false},
};

static int32_t from_windows_1252(unsigned char byte)
{
    static const uint16_t high[32] = {
        0x20ac, 0x81,   0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
        0x2039, 0x0152, 0x8d,   0x017d, 0x8f,   0x90,   0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0x9d,   0x017e, 0x0178,
    };
    return byte >= 0x80 && byte < 0xa0 ? high[byte - 0x80] : byte;
}

static uint32_t read_unit(const struct form *form, const char *bytes)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < form->unit_size; i++)
        unit = unit << 8 | (unsigned char)bytes[form->big_endian ? i : form->unit_size - 1 - i];
    return unit;
}

/* Like utf8_decode, for UTF-16 and UTF-32. */
static size_t decode_wide(const struct form *form, const char *bytes, size_t size, int32_t *code)
{
    *code = UTF8_INVALID;
    if (size < form->unit_size)
        return size;
    uint32_t unit = read_unit(form, bytes);
    if (form->unit_size == 2 && unit >> 10 == 0x36 && size >= 4) {
        uint32_t low = read_unit(form, bytes + 2);
        if (low >> 10 == 0x37) {
            *code = (int32_t)(0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff)));
            return 4;
        }
    }
    if (unit <= 0x10ffff && unit >> 11 != 0x1b)
        *code = (int32_t)unit;
    return form->unit_size;
}

ssize_t encoding_to_utf8(struct buf *text)
{
    const char *bytes = buf_string(text);
    const struct form *form = forms;
    while (text->size < form->mark_size || memcmp(bytes, form->mark, form->mark_size) != 0)
        form++;
    bool wide = form->unit_size > 1;
    if (!wide && utf8_valid_prefix(bytes, text->size) == text->size) {
        buf_drop_front(text, form->mark_size);
        return -1;
    }

    struct buf out = {0};
    ssize_t first_bad = -1;
    for (size_t at = form->mark_size, length; at < text->size; at += length) {
        int32_t code;
        length = wide ? decode_wide(form, bytes + at, text->size - at, &code)
                      : utf8_decode(bytes + at, text->size - at, &code);
        if (code < 0) {
            code = wide ? REPLACEMENT : from_windows_1252(bytes[at]);
            length = wide ? length : 1;
            first_bad = first_bad < 0 ? (ssize_t)at : first_bad;
        }
        char encoded[4];
        buf_add(&out, encoded, utf8_encode(code, encoded));
    }
    buf_free(text);
    *text = out;
    return first_bad;
}

void encoding_drain_utf8(struct buf *bytes, struct buf *out, bool last)
{
    size_t at = 0;
    while (at < bytes->size) {
        int32_t code;
        size_t length = utf8_decode(bytes->data + at, bytes->size - at, &code);
        if (code == UTF8_INCOMPLETE && !last)
            break;
        if (code < 0)
            buf_add_string(out, UTF8_REPLACEMENT);
        else
            buf_add(out, bytes->data + at, length);
        at += length;
    }
    buf_drop_front(bytes, at);
}
