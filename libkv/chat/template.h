/*
 * A model's chat template: messages in, prompt out, byte for byte as transformers renders it.
 *
 * A loaded template never changes, so any number of threads may render with one at once.
 */
#pragma once

#include "common/base/json.h"
#include "common/gguf/gguf.h"
#include "libkv/tokenizer/prompt.h"
#include "libkv/tokenizer/tokenizer.h"

/* In a model's folder, where its named templates are. */
#define CHAT_TEMPLATES_FOLDER "additional_chat_templates"

enum { CHAT_PROMPT_MAX = 16 << 20 };

enum think { THINK_DEFAULT, THINK_ON, THINK_OFF };

struct chat_template;

/* Borrowed, and not changed. All their strings are valid UTF-8. */
struct chat_input {
    struct json_object *messages; /* an array of objects with a role */
    struct json_object *tools;    /* an array, or NULL */
    enum think think;
    bool uses_calls; /* Not for the template: see dialect_adapt. */
};

/*
 * Loads the template of the model in `folder`, or the file `override` in its place, with the
 * model's special tokens. Succeeds for a model that has none; chat_render then says so.
 */
int chat_template_load(const char *folder, const char *override, struct chat_template **out,
                       struct error *error);
/* As chat_template_load, from the keys of a GGUF file. */
int chat_template_load_gguf(const struct gguf *file, const struct tokenizer *tokenizer,
                            const char *override, struct chat_template **out, struct error *error);
/* Where the model has no default template, makes chat_render give `reason`, a constant. */
void chat_template_explain_absence(struct chat_template *chat, const char *reason);
void chat_template_free(struct chat_template *chat);
DEFINE_CLEANUP(struct chat_template *, chat_template_free)

/* Whether the template's own source holds `text`, such as "</think>". */
bool chat_template_mentions(const struct chat_template *chat, const char *text);

/*
 * Renders into an empty `out`, generation prompt included. -E2BIG if it would pass CHAT_PROMPT_MAX;
 * -EINVAL for malformed messages, the template's own exceptions, and its other limits.
 */
int chat_template_render(const struct chat_template *chat, const struct chat_input *input,
                         struct prompt *out, struct error *error);
