/*
 * The editor's history, rebuilt from the user's messages in recent sessions. There is no history
 * file, so text removed from a session also disappears from the next chat's history.
 */
#pragma once

#include "client/chat/chat.h"
#include "client/chat/editor.h"

/* Fills the editor's history. The chat's own session comes last, and so is recalled first. */
void history_load(const struct chat *chat, struct editor *editor);
