#include "kernels/ir/cache_layout.h"

#include <assert.h>

#include "common/base/alloc.h"
#include "kernels/ir/state_layout.h"

enum { PAGE_ALIGNMENT = 256 };

static size_t bytes_with_window(const struct program *program, const struct layer_place *places,
                                int window)
{
    size_t bytes = 0;
    for (int i = 0; i < program->n_layers; i++)
        bytes += program->layers[i].window == window ? places[i].bytes : 0;
    return bytes;
}

/* First-fit bin packing. False if that takes too many groups. */
static bool fit_layers(const struct program *program, struct cache_layout *layout,
                       struct layer_place *places)
{
    size_t used[CACHE_GROUPS_MAX] = {0};
    layout->n_groups = bytes_with_window(program, places, 0) > 0;
    for (int i = 0; i < program->n_layers; i++) {
        int window = program->layers[i].window, group = 0;
        while (group < layout->n_groups && (layout->windows[group] != window ||
                                            used[group] + places[i].bytes > layout->page_bytes))
            group++;
        if (group == CACHE_GROUPS_MAX)
            return false;
        layout->n_groups = MAX(layout->n_groups, group + 1);
        layout->windows[group] = window;
        places[i].group = group;
        places[i].offset = used[group];
        used[group] += places[i].bytes;
    }
    return true;
}

static struct cache_layout with_state(const struct program *program, struct cache_layout layout)
{
    CLEANUP(state_layout_destroy) struct state_layout state;
    state_layout_init(&state, program, layout.page_bytes);
    layout.n_state_pages = state.n_state_pages;
    layout.n_draft_pages = state.n_log_pages;
    layout.max_draft = state.n_log_pages > 0 ? DRAFT_LOG_ROWS : 0;
    return layout;
}

struct cache_layout cache_layout_pack(const struct program *program, struct layer_place *places)
{
    size_t page_bytes = bytes_with_window(program, places, 0), largest = 0, total = 0;
    if (page_bytes == 0 && program->n_layers > 0)
        page_bytes = bytes_with_window(program, places, program->layers[0].window);
    for (int i = 0; i < program->n_layers; i++) {
        largest = MAX(largest, places[i].bytes);
        total += places[i].bytes;
    }
    page_bytes = MAX(page_bytes, largest);
    size_t unit_bytes = state_unit_bytes(program);
    if (page_bytes < unit_bytes)
        page_bytes = ROUND_UP(unit_bytes, PAGE_ALIGNMENT);

    for (;; page_bytes += largest) {
        struct cache_layout layout = {.page_bytes = page_bytes};
        if (fit_layers(program, &layout, places))
            return with_state(program, layout);
        assert(page_bytes < total); /* Two groups would do by then. */
    }
}
