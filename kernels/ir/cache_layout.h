/*
 * How a model's KV cache and recurrent state map onto one pool of equal pages.
 *
 * Attention layers are divided into cache groups, as in vLLM. A group's layers have the same window
 * and share a block table, and a page holds PAGE_TOKENS tokens for all the layers of one group. So
 * the pages that a sliding window has passed can be freed, and used for any group.
 */
#pragma once

#include "kernels/ir/batch.h"
#include "kernels/ir/program.h"

/* All that the scheduler knows about a model's pages. */
struct cache_layout {
    size_t page_bytes;
    int n_groups;
    /* 0 for full attention, which only group 0 can have. Otherwise as in struct layer_shape. */
    int windows[CACHE_GROUPS_MAX];
    int n_state_pages;            /* that hold one sequence's recurrent state; 0 if it has none */
    int n_draft_pages, max_draft; /* of a sequence's draft log, and the rows that the log holds */
};

/* The size of the model's sliding window, or 0 if it has none. */
static inline int cache_layout_window(const struct cache_layout *layout)
{
    return layout->n_groups > 0 ? layout->windows[layout->n_groups - 1] : 0;
}

/* Where a layer keeps its keys and values in each page of its group. */
struct layer_place {
    size_t bytes, offset;
    int group;
};

/*
 * Groups the layers. The caller gives places[layer].bytes, the size of PAGE_TOKENS tokens, and the
 * rest of each place is filled in. state_layout.h places the recurrent state.
 *
 * A page is as large as the full-attention layers need, or all the layers, if all of them
 * slide. It is larger only to hold a unit of state or the largest layer, or to keep
 * within CACHE_GROUPS_MAX. Nothing reads or writes the bytes after a group's last layer.
 */
struct cache_layout cache_layout_pack(const struct program *program, struct layer_place *places);
