/* Shared by template.c and template_load.c, and by tests that fix the date or lower a limit. */
#pragma once

#include "libkv/chat/template.h"
#include "libkv/jinja/template.h"

struct named_template {
    char *origin; /* its file, for errors; NULL if there is no such template */
    struct buf source;
    struct template *parsed; /* or NULL, and `failure` says why */
    struct error failure;
};

struct chat_token {
    char *name;
    struct buf text;
};

enum { CHAT_DEFAULT, CHAT_TOOL_USE, N_CHAT_TEMPLATES };

struct chat_template {
    struct named_template templates[N_CHAT_TEMPLATES];
    struct chat_token *tokens; /* bos_token, eos_token and the like */
    size_t n_tokens, capacity;
    const char *absence; /* why there is no default template; or NULL */
};

/* The limits that chat_template_render applies, and the present time. */
struct vm_settings chat_template_settings(void);

int chat_template_render_with(const struct chat_template *chat, const struct chat_input *input,
                              const struct vm_settings *settings, struct prompt *out,
                              struct error *error);
