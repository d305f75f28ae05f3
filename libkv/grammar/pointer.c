#include "libkv/grammar/pointer.h"

#include <ctype.h>
#include <json-c/json_pointer.h>

#include "common/base/buf.h"

bool pointer_resolve(struct json_object *root, const char *reference, struct json_object **out)
{
    if (*reference != '#')
        return false;
    CLEANUP(buf_free) struct buf pointer = {0};
    for (const char *at = reference + 1; *at; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        }
        buf_add(&pointer, &byte, 1);
    }
    return json_pointer_get(root, buf_string(&pointer), out) == 0;
}
