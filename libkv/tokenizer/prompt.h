/* A rendered prompt: text that remembers which bytes the template wrote and which the user did. */
#pragma once

#include "common/base/buf.h"

struct prompt {
    struct buf text;    /* valid UTF-8 */
    struct buf trusted; /* a byte for each of `text`: 1 where a control token may match, else 0 */
};

static inline void prompt_free(struct prompt *prompt)
{
    buf_free(&prompt->text);
    buf_free(&prompt->trusted);
}
