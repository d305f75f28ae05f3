#include "libkv/chat/formats/format.h"

const struct call_format *const call_formats[] = {
    &call_format_mistral_args,
    &call_format_llama,
    &call_format_hermes,
    &call_format_mistral,
};
const size_t n_call_formats = ARRAY_SIZE(call_formats);

static const char marks[N_TAGS][2] = {"\xff", "\xfe", "\xfd", "\xfc",
                                      "\xfb", "\xfa", "\xf9", "\xf8"};

bool call_syntax_detect(const char *rendered, struct call_syntax *out)
{
    for (size_t i = 0; i < n_call_formats; i++) {
        struct call_syntax syntax = {.format = call_formats[i]};
        if (syntax.format->detect(rendered, &syntax)) {
            *out = syntax;
            return true;
        }
    }
    return false;
}

const char *call_tag_text(const struct call_syntax *syntax, int tag)
{
    return syntax->format->tags[tag] ?: "";
}

const char *call_tag(const struct call_syntax *syntax, int tag)
{
    return syntax->tokens[tag] >= 0 ? marks[tag] : call_tag_text(syntax, tag);
}

const char *call_mark(const struct call_syntax *syntax, int32_t token)
{
    for (int tag = 0; tag < N_TAGS; tag++)
        if (token == syntax->tokens[tag])
            return call_tag(syntax, tag);
    return NULL;
}

int call_tag_of_mark(char byte)
{
    for (int tag = 0; tag < N_TAGS; tag++)
        if (byte == *marks[tag])
            return tag;
    return -1;
}
