#include "common/base/encoding.h"

#include <string.h>

#include "common/base/utf8.h"

#define UTF8_MARK "\xef\xbb\xbf"

ssize_t encoding_check_utf8(struct buf *text)
{
    size_t n_valid = utf8_valid_prefix(buf_string(text), text->size);
    if (n_valid < text->size)
        return (ssize_t)n_valid;
    if (strncmp(buf_string(text), UTF8_MARK, strlen(UTF8_MARK)) == 0)
        buf_drop_front(text, strlen(UTF8_MARK));
    return -1;
}

void encoding_sanitize_utf8(struct buf *text)
{
    struct buf repaired = {0};
    encoding_drain_utf8(text, &repaired, true);
    buf_free(text);
    *text = repaired;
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
