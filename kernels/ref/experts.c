/* The specification of OP_ROUTE and OP_EXPERTS. */
#include "kernels/ref/ref.h"

void ref_route(struct ref *ref, const struct op *op, const float *logits, float *out)
{
    const struct op_attributes *a = &op->attributes;
    int n = ref->program->ops[op->in].width, n_chosen = 0;
    float *weights = out, *chosen = out + a->n_active;
    double max = -INFINITY, all = 0, active = 0;
    for (int e = 0; e < n; e++)
        max = fmax(max, logits[e]);

    for (int e = 0; e < n; e++) {
        int32_t key = op_route_key(logits[e]);
        int n_better = 0;
        for (int other = 0; other < n; other++)
            n_better +=
                other < e ? op_route_key(logits[other]) >= key : op_route_key(logits[other]) > key;
        all += exp(logits[e] - max);
        if (n_better < a->n_active) {
            active += exp(logits[e] - max);
            chosen[n_chosen++] = (float)e;
        }
    }
    if (op->weight)
        tensor_read_row(op->weight, 0, ref->weights);
    for (int i = 0; i < a->n_active; i++) {
        int e = (int)chosen[i];
        weights[i] = (float)(exp(logits[e] - max) / (a->renormalises ? active : all) *
                             (op->weight ? ref->weights[e] : 1));
    }
}

static void project(struct ref *ref, const struct op *op, enum projection projection, int expert,
                    const float *in, float *out)
{
    struct tensor matrix = experts_matrix(op->experts, projection, expert, ref->expert_matrix);
    bool has_bias = experts_have_bias(op->experts, projection);
    if (has_bias)
        experts_read_bias(op->experts, projection, expert, ref->biases);
    ref_multiply(ref, &matrix, op_projection_format(op, projection, ref->config.weights),
                 has_bias ? ref->biases : NULL, in, 1, out);
}

static double gated(const struct op_attributes *a, double gate, double up)
{
    if (a->cap == 0)
        return ref_activate(a->activation, gate) * up;
    gate = gate > a->cap ? a->cap : gate;
    up = fabs(up) > a->cap ? copysign(a->cap, up) : up;
    return gate * ref_activate(ACTIVATION_SIGMOID, a->factor * gate) * (up + 1);
}

void ref_experts(struct ref *ref, const struct op *op, const float *in, const float *route,
                 float *out)
{
    int n_active = op->attributes.n_active, n = op->experts->hidden_width;
    float *gate = ref->expert_values, *up = gate + n, *down = gate + n;
    memset(out, 0, op->width * sizeof *out);
    for (int i = 0; i < n_active; i++) {
        int expert = (int)route[n_active + i];
        project(ref, op, PROJECTION_GATE, expert, in, gate);
        project(ref, op, PROJECTION_UP, expert, in, up);
        for (int j = 0; j < n; j++)
            gate[j] = (float)gated(&op->attributes, gate[j], up[j]);
        project(ref, op, PROJECTION_DOWN, expert, gate, down);
        for (int j = 0; j < op->width; j++)
            out[j] = (float)(out[j] + (double)route[i] * down[j]);
    }
}
