/* A JSON string, read a byte at a time: valid UTF-8, known escapes, and surrogates only in pairs.
 */
#pragma once

#include <stdint.h>

enum {
    STRING_START,    /* No byte leads here, so as a next state it means that the byte is refused. */
    STRING_BOUNDARY, /* two characters */
    STRING_END,
};

/* By state and byte. */
extern const uint8_t string_dfa_next[][256];
