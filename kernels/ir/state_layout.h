/*
 * Where the recurrent operations keep a sequence's state and its draft log, in pages of floats.
 * CUDA kernels include this header too.
 *
 * A state is far larger than a page, so it is cut into units, which are packed into the pages in
 * order and never span two. The units are:
 *
 *   OP_CONV    state  [block]             the last n_taps - 1 inputs of CONV_BLOCK channels
 *              log    [draft][block]      one input of those channels
 *   OP_DELTA   state  [value head][tile]  DELTA_TILE columns of the head's matrix, by key_dim rows
 *              log    [draft][value head] the head's key, its value, and its two gates
 *
 * The order within a unit is the back end's own. State pages can be exported, so a step that fills
 * new ones writes every byte of them, with zeros for padding. A log never leaves the pool.
 */
#pragma once

#include "kernels/ir/op.h"

enum {
    CONV_BLOCK = 256,
    DELTA_TILE = 32,
    DRAFT_LOG_ROWS = 7, /* A log then takes a fifth of the memory that Qwen3.5's state takes. */
};

/* An array of equal units. It starts where the previous array ends. Sizes are in floats. */
struct paged_array {
    int32_t n_units, unit_size, page_size;
    int32_t first_page, first_offset;
    int32_t ends_page; /* No other array starts after this one in its last page. */
};

struct unit_place {
    int page, offset; /* `page` is an index into a sequence's list of pages */
    int n_slack;      /* floats after the unit that no unit uses, up to the page's end */
};

HOST_DEVICE struct unit_place paged_array_place(const struct paged_array *array, int unit)
{
    int size = array->unit_size, per_page = array->page_size / size;
    int after_first = unit - (array->page_size - array->first_offset) / size;
    struct unit_place place = {array->first_page, array->first_offset + unit * size, 0};
    if (after_first >= 0) {
        place.page += 1 + after_first / per_page;
        place.offset = after_first % per_page * size;
    }
    int n_left = array->page_size - place.offset - size;
    if (unit + 1 < array->n_units ? n_left < size : array->ends_page)
        place.n_slack = n_left;
    return place;
}

/* `pool` is the pool's first page, and `pages` is a sequence's list. A NULL list gives NULL. */
HOST_DEVICE float *paged_array_at(const struct paged_array *array, float *pool,
                                  const int32_t *pages, int unit)
{
    struct unit_place place = paged_array_place(array, unit);
    return pages ? pool + (size_t)pages[place.page] * array->page_size + place.offset : NULL;
}

/* The same for a log. `index` is a block or a value head. */
HOST_DEVICE float *draft_log_at(const struct paged_array *log, float *pool, const int32_t *pages,
                                int draft, int index)
{
    return paged_array_at(log, pool, pages, draft * (log->n_units / DRAFT_LOG_ROWS) + index);
}

struct op_state {
    struct paged_array state, log;
};

struct state_layout {
    struct op_state *ops; /* [op]; zero for an operation without state */
    int n_state_pages, n_log_pages;
};

HOST_DEVICE int conv_n_blocks(int n_channels)
{
    return (n_channels + CONV_BLOCK - 1) / CONV_BLOCK;
}

HOST_DEVICE int delta_n_tiles(const struct delta_shape *shape)
{
    return (shape->value_dim + DELTA_TILE - 1) / DELTA_TILE;
}

struct program;

/* The largest unit, which a page must hold; 0 if the program has no recurrent state. */
size_t state_unit_bytes(const struct program *program);

void state_layout_init(struct state_layout *layout, const struct program *program,
                       size_t page_bytes);
void state_layout_destroy(struct state_layout *layout);

/*
 * An operation's weights as the kernels read them, which the caller frees:
 *
 *   OP_CONV    [block][each tap, then the bias][CONV_BLOCK], padded with zeros
 *   OP_DELTA   [value head][rate, dt_bias]
 */
float *op_recurrent_constants(const struct op *op);
int op_n_recurrent_constants(const struct op *op);
