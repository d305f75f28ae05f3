/* Taking off what people put around a value. It is done in place. */
#pragma once

#include <string.h>

#define BLANKS " \t\f\v"
#define QUOTES "\"'"

/* The size of the blank at `text`, or 0. Text from a web page brings no-break spaces. */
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

/* Only if the quote that opens the text next appears at its end. */
static inline char *unquote(char *text)
{
    char *end = strspn(text, QUOTES) ? strchr(text + 1, *text) : NULL;
    if (!end || end[1])
        return text;
    *end = '\0';
    return text + 1;
}
