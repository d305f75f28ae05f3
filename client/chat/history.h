/*
 * The editor's history, which is what the user said in the latest sessions. It has no file of its
 * own, so text that is removed from a session is gone from the next chat's history too.
 */
#pragma once

#include "client/chat/chat.h"
#include "client/chat/editor.h"

/* Fills the editor's history. The chat's own session comes last, and so is recalled first. */
void history_load(const struct chat *chat, struct editor *editor);
