/* Aligned text tables. A table with only `headings` set is empty. */
#pragma once

#include "client/common/output.h"

enum { TABLE_COLUMNS_MAX = 12 };

struct table {
    const char *headings[TABLE_COLUMNS_MAX]; /* A leading > aligns the column to the right. */
    char **cells;
    size_t n_cells, capacity;
};

void table_free(struct table *table);

/* These add the next cell, row by row. The time is in Unix milliseconds, and 0 is "-". */
void table_add(struct table *table, const char *format, ...) PRINTF(2, 3);
void table_add_time(struct table *table, int64_t time_ms);

void table_format(const struct table *table, struct buf *out);

/* Returns an exit status. */
int table_print(const struct table *table);
