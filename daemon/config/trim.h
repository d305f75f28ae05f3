/* Removing blanks and quotes from around a value, in place. */
#pragma once

#include <string.h>

#define BLANKS " \t\f\v"
#define QUOTES "\"'"

/* The bytes of the blank at `text`, or 0. A no-break space counts, since text copied from a web
 * page often has them. */
static inline size_t blank_size(const char *text)
{
    return strncmp(text, "\u00a0", 2) == 0 ? 2 : *text && strchr(BLANKS, *text);
}

static inline char *trim(char *text)
{
    while (blank_size(text))
        text += blank_size(text);
    char *end = text;
    for (char *at = text; *at;) {
        if (blank_size(at))
            at += blank_size(at);
        else
            end = ++at;
    }
    *end = '\0';
    return text;
}

/* Removes a pair of quotes only if the first closing quote is the last character. */
static inline char *unquote(char *text)
{
    char *end = strspn(text, QUOTES) ? strchr(text + 1, *text) : NULL;
    if (!end || end[1])
        return text;
    *end = '\0';
    return text + 1;
}
