/*
 * Shapes and text on a page that grows downwards. The page has a background of its own, light or
 * dark as the viewer prefers, so it is legible whatever surrounds it.
 */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"

enum { SVG_WIDTH = 880, SVG_MARGIN = 24 };

/* A series is a colour index from 0, which wraps around, or SVG_GREY. */
enum { SVG_GREY = -1 };

enum svg_style { SVG_END = 1, SVG_MIDDLE = 2, SVG_FAINT = 4, SVG_BOLD = 8, SVG_LARGE = 16 };

struct point {
    double x, y;
};

struct svg {
    struct buf body;
    double height; /* the height drawn so far, which callers advance */
};

/* `at` is on the baseline, and `style` is a set of svg_style. */
void svg_text(struct svg *svg, struct point at, int style, const char *format, ...) PRINTF(4, 5);

void svg_rule(struct svg *svg, struct point from, struct point to);
void svg_line(struct svg *svg, struct point from, struct point to, int series);
void svg_dot(struct svg *svg, struct point at, int series, bool is_hollow);
void svg_bar(struct svg *svg, struct point corner, struct point size, int series);

/* Adds the whole document to `out`, and frees the page. */
void svg_finish(struct svg *svg, const char *title, struct buf *out);
