/* The slash commands of `kvctl chat`. */
#pragma once

#include "client/chat/chat.h"

/* Whether the text starts with a slash and a word, as a command does and a path does not. */
bool slash_is_command(const char *text);

/* Returns an exit status. */
int slash_run(struct chat *chat, const char *text);
