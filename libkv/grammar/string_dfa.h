/* A byte-level DFA for a JSON string: valid UTF-8, known escapes, and surrogates only in pairs. */
#pragma once

#include <stdint.h>

enum {
    STRING_START,    /* before the opening quote; as a next state, the byte is rejected */
    STRING_BOUNDARY, /* inside the string, between two characters */
    STRING_END,
};

/* [state][byte]: the next state. */
extern const uint8_t string_dfa_next[][256];
