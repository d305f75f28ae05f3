/* The full-screen display. This is the only module that uses ncurses. */
#pragma once

#include <stdbool.h>

#include "client/top/view.h"

/* Returns false, leaving the terminal alone, unless stdout supports cursor addressing. */
bool screen_open(void);
void screen_close(void);

/* Reads the terminal's new size, for the next screen_draw. */
void screen_resize(void);

/* Draws as much as fits. A `notice` that is not empty takes the place of the summary's heading. */
void screen_draw(const struct view *view, const char *notice);

/* Consumes pending key presses, and returns whether one of them is quit. */
bool screen_wants_to_quit(void);
