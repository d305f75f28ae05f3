/* A period as lines of text, for a screen or a file. */
#pragma once

#include "base/buf.h"
#include "client/kvctl/top/rates.h"

/* The first line of each part is its heading. A zeroed view is empty. */
struct view {
    struct buf summary, tenants, requests;
};

void view_free(struct view *view);

/* Replaces what it had. */
void view_fill(struct view *view, struct period period);
