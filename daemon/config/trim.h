/* Taking off what people put around a value. Both functions work in place. */
#pragma once

#include <string.h>

#define BLANKS " \t\f\v"
#define QUOTES "\"'"

static inline char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t n = strlen(text); n > 0 && strchr(BLANKS, text[n - 1]);)
        text[--n] = '\0';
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
