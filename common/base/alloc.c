#include "common/base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t n, size_t size)
{
    return checked(calloc(MAX(n, 1), size));
}

void *xreallocarray(void *memory, size_t n, size_t size)
{
    return checked(reallocarray(memory, MAX(n, 1), size));
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

void *xmemdup(const void *bytes, size_t size)
{
    char *copy = xmalloc(size + 1);
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    return checked(size < 0 ? NULL : text);
}

void *xgrow(void *array, size_t *capacity, size_t n, size_t size)
{
    if (array && n <= *capacity)
        return array;
    *capacity = MAX(MAX(n, 8), 2 * *capacity);
    return xreallocarray(array, *capacity, size);
}
