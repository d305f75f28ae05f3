/* The shape of a tensor in a model's file. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* A vector is one matrix of one row. */
struct stored_shape {
    int n_matrices, n_rows, n_columns;
};

static inline bool shapes_are_equal(struct stored_shape a, struct stored_shape b)
{
    return a.n_matrices == b.n_matrices && a.n_rows == b.n_rows && a.n_columns == b.n_columns;
}

/* For a message, as "3 x 4" or "2 x 3 x 4". The text lasts until the caller's block ends. */
#define SHAPE_TEXT(shape) shape_format(shape, (char[SHAPE_TEXT_SIZE]){0})

enum { SHAPE_TEXT_SIZE = 48 };

static inline const char *shape_format(struct stored_shape shape, char *text)
{
    int n = shape.n_matrices == 1 ? 0 : snprintf(text, SHAPE_TEXT_SIZE, "%d x ", shape.n_matrices);
    snprintf(text + n, SHAPE_TEXT_SIZE - n, "%d x %d", shape.n_rows, shape.n_columns);
    return text;
}
