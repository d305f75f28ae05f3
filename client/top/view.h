/* Formats a period (rates.h) as text, for the screen or a file. */
#pragma once

#include "client/top/rates.h"
#include "common/base/buf.h"

/* The first line of each part is its heading. A zeroed view is empty. */
struct view {
    struct buf summary, tenants, requests;
};

void view_free(struct view *view);

/* Replaces the view's contents. */
void view_fill(struct view *view, struct period period);
