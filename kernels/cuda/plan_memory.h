/*
 * The device memory of a plan while it is built: where weights go, and where values live.
 *
 * A value has a form for each kind of reader: 16-bit rows for matmuls with float weights, 8-bit
 * rows for those with quantised weights, in blocks as long as theirs, and f32 rows for all other
 * kernels. A kernel takes its output before it reads its inputs, so that none works in place.
 *
 * Not every kernel can write every form. One that cannot writes f32, and a copy then converts that.
 */
#pragma once

#include "kernels/cuda/plan.h"
#include "kernels/ir/dataflow.h"

enum value_form { FORM_FLOATS, FORM_HALVES, FORM_Q8_1, FORM_Q8_K, N_FORMS };

struct plan_memory {
    struct cuda_plan *plan;
    const struct program *program;
    const struct backend_config *config;
    struct regions regions;
    bool f16; /* 16-bit values are f16, and not bf16. */

    struct device_value {
        struct destination rows;
        int n_reads[N_FORMS], buffers[N_FORMS];
        unsigned missing; /* a bit for each form that is left to a conversion */
    } * values;           /* [op] */
    struct buffer_pool pools[N_FORMS];
    void **buffers[N_FORMS]; /* [buffer of that pool] */
};

void plan_memory_init(struct plan_memory *m, struct cuda_plan *plan, const struct program *program,
                      const struct backend_config *config, struct regions regions);
void plan_memory_destroy(struct plan_memory *m);

/* All pointers that these give are NULL while the plan is only being measured. */

void *memory_scratch(struct plan_memory *m, size_t size);

/* Places a vector with `offset` added to each value. NULL for a NULL tensor. */
const float *memory_place_vector(struct plan_memory *m, const struct tensor *tensor, float offset);

/* The same for `n` floats, which the plan takes over. */
const float *memory_place_constants(struct plan_memory *m, float *values, int n);

/* Whether the matrices of two operations can be held as one, the first above the second. */
bool memory_can_stack(const struct plan_memory *m, const struct op *upper, const struct op *lower);
struct device_matrix memory_place_matrices(struct plan_memory *m, const struct op *const *ops,
                                           int n);

/* One projection of all an operation's experts. The biases are [expert][output], or NULL. */
enum format memory_projection_format(const struct plan_memory *m, const struct op *op,
                                     enum projection projection);
struct device_matrix memory_place_experts(struct plan_memory *m, const struct op *op,
                                          enum projection projection);
const float *memory_place_expert_biases(struct plan_memory *m, const struct op *op,
                                        enum projection projection);

/* The form that a matmul with weights of `format` reads, and the size of rows in a form. */
enum value_form memory_form_for(enum format format);
size_t memory_form_bytes(enum value_form form, int width, size_t n_rows);

/* Describes `data` as one form of `rows`; and makes that form of `rows` a matmul's input. */
void memory_add_form(const struct plan_memory *m, enum value_form form, void *data, int width,
                     struct destination *rows);
void memory_choose_form(enum value_form form, const struct destination *rows,
                        struct matmul_args *args);

/* The form in which an operation reads its inputs. */
enum value_form memory_input_form(const struct plan_memory *m, const struct op *op);

/* Takes buffers for the forms in which the operation's value will be read. */
struct destination memory_take(struct plan_memory *m, const struct op *op);

/* The same for a kernel that cannot write the 8-bit forms. */
struct destination memory_take_unquantised(struct plan_memory *m, const struct op *op);

/* Takes one buffer of f32 rows for `n` matmuls, side by side, and places their biases. */
struct float_rows memory_take_for_matmuls(struct plan_memory *m, const struct op *const *ops,
                                          int n);

/*
 * Takes buffers for the forms that the last two functions left out, or returns false if there are
 * none. The caller fills them from one memory_read_floats().
 */
bool memory_take_missing(struct plan_memory *m, const struct op *op, struct destination *out);

/* Each of these counts one read of a value, and the last read frees its buffer. */
struct float_rows memory_read_floats(struct plan_memory *m, int value);
void memory_read_for_matmul(struct plan_memory *m, const struct op *op, struct matmul_args *args);
