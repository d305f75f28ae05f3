#include "libkv/grammar/string_dfa.h"

enum {
    BOUNDARY = STRING_BOUNDARY,
    ESCAPE = STRING_END + 1,
    /* Inside \uXXXX, by the digits left; then inside a surrogate pair, from \uD on. */
    HEX_4,
    HEX_3,
    HEX_2,
    HEX_1,
    AFTER_D,
    HIGH_2,
    HIGH_1,
    LOW_BACKSLASH,
    LOW_U,
    LOW_4,
    LOW_3,
    /* Inside a UTF-8 character, by the bytes left; then after lead bytes that limit the next. */
    TAIL_3,
    TAIL_2,
    TAIL_1,
    AFTER_E0,
    AFTER_ED,
    AFTER_F0,
    AFTER_F4,
};

/* clang-format off */
#define LETTERS(from, to, next) [(from) ... (to)] = (next), [(from) + 32 ... (to) + 32] = (next)
#define HEX(next) {['0' ... '9'] = (next), LETTERS('A', 'F', next)}

const uint8_t string_dfa_next[][256] = {
    [STRING_START] = {['"'] = BOUNDARY},
    [BOUNDARY] = {[' ' ... '!'] = BOUNDARY, ['"'] = STRING_END, ['#' ... '['] = BOUNDARY,
                 ['\\'] = ESCAPE, [']' ... 0x7f] = BOUNDARY, [0xc2 ... 0xdf] = TAIL_1,
                 [0xe0] = AFTER_E0, [0xe1 ... 0xec] = TAIL_2, [0xed] = AFTER_ED,
                 [0xee ... 0xef] = TAIL_2, [0xf0] = AFTER_F0, [0xf1 ... 0xf3] = TAIL_3,
                 [0xf4] = AFTER_F4},
    [ESCAPE] = {['"'] = BOUNDARY, ['\\'] = BOUNDARY, ['/'] = BOUNDARY, ['b'] = BOUNDARY,
                ['f'] = BOUNDARY, ['n'] = BOUNDARY, ['r'] = BOUNDARY, ['t'] = BOUNDARY, ['u'] = HEX_4},
    [HEX_4] = {['0' ... '9'] = HEX_3, LETTERS('A', 'C', HEX_3), LETTERS('D', 'D', AFTER_D),
               LETTERS('E', 'F', HEX_3)},
    [HEX_3] = HEX(HEX_2),
    [HEX_2] = HEX(HEX_1),
    [HEX_1] = HEX(BOUNDARY),
    [AFTER_D] = {['0' ... '7'] = HEX_2, ['8' ... '9'] = HIGH_2, LETTERS('A', 'B', HIGH_2)},
    [HIGH_2] = HEX(HIGH_1),
    [HIGH_1] = HEX(LOW_BACKSLASH),
    [LOW_BACKSLASH] = {['\\'] = LOW_U},
    [LOW_U] = {['u'] = LOW_4},
    [LOW_4] = {LETTERS('D', 'D', LOW_3)},
    [LOW_3] = {LETTERS('C', 'F', HEX_2)},
    [TAIL_3] = {[0x80 ... 0xbf] = TAIL_2},
    [TAIL_2] = {[0x80 ... 0xbf] = TAIL_1},
    [TAIL_1] = {[0x80 ... 0xbf] = BOUNDARY},
    [AFTER_E0] = {[0xa0 ... 0xbf] = TAIL_1},
    [AFTER_ED] = {[0x80 ... 0x9f] = TAIL_1},
    [AFTER_F0] = {[0x90 ... 0xbf] = TAIL_2},
    [AFTER_F4] = {[0x80 ... 0x8f] = TAIL_2},
};
/* clang-format on */
