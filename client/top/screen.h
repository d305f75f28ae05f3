/* The terminal while top has it: the one home of ncurses. */
#pragma once

#include <stdbool.h>

#include "client/top/view.h"

/* Fails, and leaves the terminal alone, unless stdout is one that can place its cursor. */
bool screen_open(void);
void screen_close(void);

/* Takes the terminal's present size, for the next drawing. */
void screen_resize(void);

/* Draws as much as fits. A `notice` that is not empty takes the place of the summary's heading. */
void screen_draw(const struct view *view, const char *notice);

/* Reads the keys that have been typed, and says whether one asks to leave. */
bool screen_wants_to_quit(void);
