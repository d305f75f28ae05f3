/*
 * A model's chat template: messages in, prompt out, byte for byte as transformers renders it.
 *
 * A loaded template never changes, so any number of threads may render with one at once.
 */
#pragma once

#include "common/gguf/gguf.h"
#include "libkv/chat/conversation.h"
#include "libkv/tokenizer/prompt.h"
#include "libkv/tokenizer/tokenizer.h"

/* The subfolder of a model's folder that holds its named templates. */
#define CHAT_TEMPLATES_FOLDER "additional_chat_templates"

enum { CHAT_PROMPT_MAX = 16 << 20 };

struct chat_template;

/*
 * Loads the template of the model in `folder`, or the file `override` in its place, with the
 * model's special tokens. Succeeds for a model without a template; rendering then says so.
 */
int chat_template_load(const char *folder, const char *override, struct chat_template **out,
                       struct error *error);

/* As chat_template_load, from the keys of a GGUF file. */
int chat_template_load_gguf(const struct gguf *file, const struct tokenizer *tokenizer,
                            const char *override, struct chat_template **out, struct error *error);

/* Sets the error that rendering gives if there is no default template. `reason` is a constant. */
void chat_template_explain_absence(struct chat_template *chat, const char *reason);

void chat_template_free(struct chat_template *chat);
DEFINE_CLEANUP(struct chat_template *, chat_template_free)

/* Whether the template's own source holds `text`, such as "</think>". */
bool chat_template_mentions(const struct chat_template *chat, const char *text);

/*
 * Renders into an empty `out`, generation prompt included. Gives -E2BIG for a prompt longer than
 * CHAT_PROMPT_MAX, and -EINVAL for the template's own exceptions and the interpreter's other
 * limits.
 */
int chat_template_render(const struct chat_template *chat, const struct chat_input *input,
                         struct prompt *out, struct error *error);
