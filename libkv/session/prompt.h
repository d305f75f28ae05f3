/* Turns a transcript into a prompt. Each turn renders it whole, since templates rewrite history. */
#pragma once

#include "libkv/chat/input.h"
#include "libkv/session/transcript.h"

/*
 * As input_encode, with the transcript in place of the input's messages.
 *
 * Truncation drops turns in large steps, at places that depend only on the turns before them. So
 * successive turns keep the same start, and find it in the prefix cache. For a very long
 * transcript, the number of tokens dropped is an estimate.
 */
int prompt_for_reply(const struct chat_model *model, const struct transcript *transcript,
                     struct input input, struct encoded *out, struct error *error);

/*
 * The tokens that the next prompt will start with, whatever the user adds to the transcript: more
 * text in a last user message, or else a new message. This is the prefix that can be pinned.
 */
int prompt_for_prefix(const struct chat_model *model, const struct transcript *transcript,
                      struct input input, struct tokens *out, struct error *error);
