/*
 * Folding: moving the text of instructions (system and developer messages) into user messages, for
 * a chat template that would lose them.
 *
 * A template may refuse instructions, drop them all, or keep only some, depending on the rest of
 * the conversation. So each rendering is checked, and only the lost instructions are folded.
 */
#pragma once

#include "libkv/chat/template.h"

/*
 * As chat_template_render, but a lost instruction becomes the start of the next user message. If no
 * user message follows, it goes after the user's last words. The input is not changed.
 * `prints_system` says that the template prints a leading system message in the simplest case.
 */
int fold_render(const struct chat_template *template, bool prints_system, struct chat_input input,
                struct prompt *out, struct error *error);
