#include "client/common/table.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->n_cells; i++)
        free(table->cells[i]);
    free(table->cells);
}

void table_add(struct table *table, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    struct buf cell = {0};
    output_escape(&cell, text, strlen(text), OUTPUT_ONE_LINE);
    GROW(table->cells, table->capacity, table->n_cells + 1);
    table->cells[table->n_cells++] = cell.data ?: xstrdup("-");
}

void table_add_time(struct table *table, int64_t time_ms)
{
    char text[32] = "";
    struct tm parts;
    if (time_ms && localtime_r(&(time_t){time_ms / 1000}, &parts))
        strftime(text, sizeof text, "%F %R", &parts);
    table_add(table, "%s", text);
}

static int width_of(const char *text)
{
    int width = 0;
    for (size_t at = 0, size = strlen(text); at < size;) {
        int32_t code;
        at += utf8_decode(text + at, size - at, &code);
        width += abs(wcwidth(code)); /* It is -1 for a character that libc does not know. */
    }
    return width;
}

/* The headings count as the first row. */
static const char *cell_at(const struct table *table, size_t n_columns, size_t index)
{
    if (index >= n_columns)
        return table->cells[index - n_columns];
    return table->headings[index] + (*table->headings[index] == '>');
}

void table_format(const struct table *table, struct buf *out)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    size_t n = 1;
    while (n < TABLE_COLUMNS_MAX && table->headings[n])
        n++;
    int widths[TABLE_COLUMNS_MAX] = {0};
    for (size_t i = 0; i < n + table->n_cells; i++)
        widths[i % n] = MAX(widths[i % n], width_of(cell_at(table, n, i)));

    for (size_t i = 0; i < n + table->n_cells; i++) {
        const char *cell = cell_at(table, n, i);
        bool is_last = i % n == n - 1;
        int spare = widths[i % n] - width_of(cell);
        int before = *table->headings[i % n] == '>' ? spare : 0;
        buf_printf(out, "%*s%s%*s", before, "", cell, is_last ? 0 : spare - before + 2, "");
        buf_add_string(out, is_last ? "\n" : "");
    }
}

int table_print(const struct table *table)
{
    CLEANUP(buf_free) struct buf out = {0};
    table_format(table, &out);
    return output_buf(&out);
}
