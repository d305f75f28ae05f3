#include "kernels/ir/experts.h"

#include "common/base/alloc.h"

/* A transposition goes through this many stored rows at a time, which then stay in the cache. */
enum { TRANSPOSE_BAND = 16 };

/* Where a projection is. Its output i is output first + i * step of the stored matrix. */
struct place {
    const struct expert_tensors *stored;
    int first, step;
    int n_stored_outputs, n_stored_rows, n_stored_columns; /* for each expert */
};

static struct place place_of(const struct experts *experts, enum projection projection)
{
    bool is_down = projection == PROJECTION_DOWN;
    int n_inputs = is_down ? experts->hidden_width : experts->width;
    struct place place = {&experts->stored[projection], .step = 1,
                          .n_stored_outputs = is_down ? experts->width : experts->hidden_width};
    if (!is_down && experts->gate_up != GATE_UP_APART) {
        place.stored = &experts->stored[PROJECTION_GATE];
        place.n_stored_outputs *= 2;
        place.step = experts->gate_up == GATE_UP_INTERLEAVED ? 2 : 1;
        if (projection == PROJECTION_UP)
            place.first = experts->gate_up == GATE_UP_INTERLEAVED ? 1 : experts->hidden_width;
    }
    place.n_stored_rows = experts->transposed ? n_inputs : place.n_stored_outputs;
    place.n_stored_columns = experts->transposed ? place.n_stored_outputs : n_inputs;
    return place;
}

static bool has_shape(const struct tensor *tensor, int64_t n_rows, int n_columns)
{
    return tensor->n_rows == n_rows && tensor->n_columns == n_columns && !tensor->interleaved;
}

static bool is_valid(const struct experts *experts, struct place place)
{
    const struct expert_tensors *stored = place.stored;
    if (stored->n_matrices != 1 && stored->n_matrices != experts->n_experts)
        return false;
    int64_t n_rows = (int64_t)place.n_stored_rows * (experts->n_experts / stored->n_matrices);
    enum format format = stored->matrices[0]->format;
    for (int i = 0; i < stored->n_matrices; i++)
        if (!has_shape(stored->matrices[i], n_rows, place.n_stored_columns) ||
            stored->matrices[i]->format != format)
            return false;
    if (stored->biases && !has_shape(stored->biases, experts->n_experts, place.n_stored_outputs))
        return false;
    return !experts->transposed ||
           (!format_is_quantised(format) && stored->matrices[0]->encoding == ENCODING_PLAIN);
}

bool experts_are_valid(const struct experts *experts)
{
    bool valid = experts->n_experts > 0 && experts->width > 0 && experts->hidden_width > 0;
    for (int projection = 0; valid && projection < N_PROJECTIONS; projection++)
        valid = is_valid(experts, place_of(experts, projection));
    return valid;
}

struct tensor experts_shape(const struct experts *experts, enum projection projection)
{
    bool is_down = projection == PROJECTION_DOWN;
    return (struct tensor){
        .format = place_of(experts, projection).stored->matrices[0]->format,
        .n_rows = is_down ? experts->width : experts->hidden_width,
        .n_columns = is_down ? experts->hidden_width : experts->width,
    };
}

/* One expert's stored matrix. */
static struct tensor stored_matrix(struct place place, int expert)
{
    if (place.stored->n_matrices > 1)
        return *place.stored->matrices[expert];
    return tensor_slice_rows(place.stored->matrices[0], expert * place.n_stored_rows,
                             place.n_stored_rows);
}

/* `size` is that of one value. Inlined with a constant, each copy is one move. */
static inline void transpose(const struct tensor *stored, struct place place, int n_outputs,
                             size_t size, char *out)
{
    size_t row_bytes = tensor_row_bytes(stored);
    for (int band = 0; band < stored->n_rows; band += TRANSPOSE_BAND) {
        int n = MIN(TRANSPOSE_BAND, stored->n_rows - band);
        const char *from = (const char *)tensor_row(stored, band) + place.first * size;
        for (size_t output = 0; output < (size_t)n_outputs; output++, from += place.step * size)
            for (int i = 0; i < n; i++)
                memcpy(out + (output * stored->n_rows + band + i) * size, from + i * row_bytes,
                       size);
    }
}

struct tensor experts_matrix(const struct experts *experts, enum projection projection, int expert,
                             void *scratch)
{
    struct place place = place_of(experts, projection);
    struct tensor stored = stored_matrix(place, expert), copy = experts_shape(experts, projection);
    if (experts->transposed && copy.format == FORMAT_F32)
        transpose(&stored, place, copy.n_rows, sizeof(float), scratch);
    else if (experts->transposed)
        transpose(&stored, place, copy.n_rows, sizeof(uint16_t), scratch);
    else if (place.step == 1)
        return tensor_slice_rows(&stored, place.first, copy.n_rows);
    else
        return tensor_copy_rows(&stored, place.first, place.step, copy.n_rows, scratch);
    copy.data = scratch;
    return copy;
}

size_t experts_scratch_bytes(const struct experts *experts)
{
    size_t bytes = 0;
    for (int projection = 0; projection < N_PROJECTIONS; projection++) {
        struct tensor shape = experts_shape(experts, projection);
        if (experts->transposed || place_of(experts, projection).step > 1)
            bytes = MAX(bytes, shape.n_rows * tensor_row_bytes(&shape));
    }
    return bytes;
}

void experts_release(const struct experts *experts, enum projection projection, int first, int n)
{
    struct place place = place_of(experts, projection);
    const struct tensor *const *matrices = place.stored->matrices;
    if (place.stored->n_matrices == 1)
        tensor_release_rows(matrices[0], first * place.n_stored_rows, n * place.n_stored_rows);
    else
        for (int expert = first; expert < first + n; expert++)
            tensor_release_rows(matrices[expert], 0, place.n_stored_rows);
}

bool experts_have_bias(const struct experts *experts, enum projection projection)
{
    return place_of(experts, projection).stored->biases;
}

void experts_read_bias(const struct experts *experts, enum projection projection, int expert,
                       float *out)
{
    struct place place = place_of(experts, projection);
    tensor_read_row(place.stored->biases, expert, out);
    for (int i = 0, n = experts_shape(experts, projection).n_rows; i < n; i++)
        out[i] = out[place.first + i * place.step];
}
