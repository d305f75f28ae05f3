/* A rendered prompt with each byte's origin: trusted if the template wrote it, else untrusted. */
#pragma once

#include "common/base/buf.h"

struct prompt {
    struct buf text;    /* valid UTF-8 */
    struct buf trusted; /* [text.size]: 1 where a control token may match, else 0 */
};

static inline void prompt_free(struct prompt *prompt)
{
    buf_free(&prompt->text);
    buf_free(&prompt->trusted);
}
