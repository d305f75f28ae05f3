/* From a transcript to tokens. It is rendered whole each time, since templates rewrite history. */
#pragma once

#include "libkv/chat/input.h"
#include "libkv/session/transcript.h"

/*
 * As input_encode, with the transcript for the input's messages.
 *
 * Truncation drops turns in large steps, at places that depend only on the turns before them. So
 * one turn after another keeps the same start, and finds it in the cache. For a very long
 * transcript, the number of tokens dropped is an estimate.
 */
int prompt_for_reply(const struct chat_model *model, const struct transcript *transcript,
                     struct input input, struct encoded *out, struct error *error);

/* What every prompt starts with in which the user goes on, in a last message or a new one. */
int prompt_for_prefix(const struct chat_model *model, const struct transcript *transcript,
                      struct input input, struct tokens *out, struct error *error);
