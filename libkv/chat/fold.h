/*
 * Instructions (system and developer messages) that a chat template would lose.
 *
 * A template may refuse them, drop them all, or keep only some, and which may depend on the rest of
 * the conversation. So each rendering is checked, and what it lost is folded into a user's turn.
 */
#pragma once

#include "libkv/chat/template.h"

/*
 * As chat_render, but a lost instruction becomes the start of the first user turn after it. One
 * that no user turn follows goes after the user's last words. The messages are not changed.
 * `knows_system` says that the template prints a leading system message in the simplest case.
 */
int fold_render(const struct chat_template *chat, bool knows_system, struct chat_input input,
                struct prompt *out, struct error *error);
