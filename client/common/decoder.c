#include "client/common/decoder.h"

#include <errno.h>
#include <string.h>

#include "common/base/utf8.h"

enum { PIECE_BYTES = 256 << 10 };

/* Finds the code unit's size: four zero bytes give four NULs, two in UTF-16, or one in UTF-32. */
static size_t measure_unit(iconv_t converter)
{
    char zeros[4] = {0}, text[16], *in = zeros, *out = text;
    size_t n_in = sizeof zeros, room = sizeof text;
    iconv(converter, &in, &n_in, &out, &room);
    iconv(converter, NULL, NULL, NULL, NULL);
    return out > text ? DIV_UP(sizeof zeros, (size_t)(out - text)) : 1;
}

bool decoder_open(const char *encoding, struct decoder *out)
{
    *out = (struct decoder){encoding, .unit_size = 1};
    if (strcasecmp(encoding, "UTF-8") == 0) /* iconv lets code points above U+10FFFF through. */
        return true;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    out->iconv = converter;
    out->unit_size = measure_unit(converter);
    return true;
}

void decoder_close(struct decoder *decoder)
{
    if (decoder->iconv)
        iconv_close(decoder->iconv);
    *decoder = (struct decoder){0};
}

/* These two return 0, or the errno that iconv stops with. */
static int copy_utf8(const char *bytes, size_t size, struct buf *out, size_t *n_used)
{
    int32_t code = 0;
    buf_add(out, bytes, *n_used = utf8_valid_prefix(bytes, size));
    if (*n_used < size)
        utf8_decode(bytes + *n_used, size - *n_used, &code);
    return code == UTF8_INVALID ? EILSEQ : code == UTF8_INCOMPLETE ? EINVAL : 0;
}

/* Empty input flushes iconv, which may hold back a letter in case an accent follows. */
static int convert(iconv_t converter, const char *bytes, size_t size, struct buf *out,
                   size_t *n_used)
{
    char *in = (char *)bytes, *end = buf_extend(out, PIECE_BYTES);
    size_t n_left = size, room = PIECE_BYTES;
    int code = iconv(converter, size ? &in : NULL, &n_left, &end, &room) == SIZE_MAX ? errno : 0;
    buf_truncate(out, out->size - room);
    *n_used = size - n_left;
    return code;
}

bool decoder_decode(struct decoder *decoder, const char *bytes, size_t size, bool is_last,
                    struct buf *out, size_t *n_used)
{
    int code = decoder->iconv && (size || is_last)
                   ? convert(decoder->iconv, bytes, size, out, n_used)
                   : copy_utf8(bytes, size, out, n_used);
    return code != EILSEQ && !(code == EINVAL && is_last);
}

const struct byte_order_mark *decoder_find_mark(const char *bytes, size_t size, bool is_last)
{
    /* Longest first: UTF-32LE's mark starts with UTF-16LE's. */
    static const struct byte_order_mark marks[] = {
        {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
        {"\xef\xbb\xbf", 3, "UTF-8"},    {"\xff\xfe", 2, "UTF-16LE"},
        {"\xfe\xff", 2, "UTF-16BE"},     {"", 0, NULL},
    };
    const struct byte_order_mark *mark = marks;
    while (memcmp(bytes, mark->bytes, MIN(size, mark->size)) != 0 || (size < mark->size && is_last))
        mark++;
    return size < mark->size ? NULL : mark;
}
