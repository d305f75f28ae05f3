#include "libkv/selftest/test_experts.h"

#define ADD(program, ...) program_add(program, (struct op){.kind = __VA_ARGS__})

static void make_weights(struct test_experts *test, int width)
{
    static const char *const names[] = {"gate_proj.weight", "up_proj.weight", "down_proj.weight"};
    int n = test->shape.n_experts, hidden = test->hidden_width;
    test->experts = (struct experts){n, width, .hidden_width = hidden};
    for (int i = 0; i < N_PROJECTIONS; i++) {
        int n_out = i == PROJECTION_DOWN ? width : hidden, n_in = width + hidden - n_out;
        test->matrices[i] = test->make_tensor(test->context, names[i], n * n_out, n_in);
        test->experts.stored[i] = (struct expert_tensors){&test->matrices[i], 1, NULL};
        if (test->shape.has_extras)
            test->experts.stored[i].biases = test->make_tensor(test->context, "bias", n, n_out);
    }
}

int test_experts_add(struct test_experts *test, struct program *program, int in)
{
    struct test_experts_shape shape = test->shape;
    make_weights(test, program->ops[in].width);
    const struct tensor *table = test->make_tensor(test->context, "router embed",
                                                   program->ops[0].weight->n_rows, shape.n_experts);
    const struct tensor *scales =
        shape.has_extras ? test->make_tensor(test->context, "expert norm", 1, shape.n_experts)
                         : NULL;

    int logits = ADD(program, OP_EMBED, .weight = table, .attributes.keeps_format = true);
    if (program->ops[in].per_output)
        logits = ADD(program, OP_SELECT, .in = logits);
    int route = ADD(program, OP_ROUTE, .in = logits, .weight = scales,
                    .attributes = {.n_active = shape.n_active, .renormalises = !shape.has_extras});
    return ADD(program, OP_EXPERTS, .in = in, .in2 = route, .experts = &test->experts,
               .attributes = {.n_active = shape.n_active,
                              .activation = test->activation,
                              .cap = shape.has_extras ? 0.8F : 0,
                              .factor = shape.has_extras ? 1.702F : 0});
}
