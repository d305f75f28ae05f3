/* The KV types: their number formats against other libraries', and what they cost a model. */
#include "kernels/formats/kv.h"
#include "tests/support/random_model.h"

struct step {
    float value, least; /* a code's value, and the least float that rounds to it */
};

#include "tests/data/minifloats.inc"

static const int dims[] = {2, 10, 16, 34, 64, 80, 96, 128, 254, 256, 320, 512};

static void assert_steps(struct minifloat format, const struct step *steps, int n_steps)
{
    int sign = 1 << (format.n_bits - 1);
    for (int code = 0; code < n_steps; code++) {
        float most = code + 1 < n_steps ? nextafterf(steps[code + 1].least, 0) : INFINITY;
        const float same[] = {steps[code].least, steps[code].value, most};
        assert_true(minifloat_decode(format, code) == steps[code].value);
        assert_true(minifloat_decode(format, sign | code) == -steps[code].value);
        for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
            assert_int_equal(minifloat_encode(format, same[i]), code);
            assert_int_equal(minifloat_encode(format, -same[i]), sign | code);
            assert_true(minifloat_round(format, same[i]) == steps[code].value);
        }
    }
}

static void e4m3_is_as_in_torch(void **state)
{
    assert_steps(E4M3, e4m3_steps, ARRAY_SIZE(e4m3_steps));
}

static void e2m1_is_as_in_ml_dtypes(void **state)
{
    assert_steps(E2M1, e2m1_steps, ARRAY_SIZE(e2m1_steps));
}

static void bytes_are_laid_out_as_documented(void **state)
{
    uint8_t bytes[KV_HEAD_BYTES_MAX];
    kv_encode(KV_Q8, (float[]){254, -2, 5, 7}, 4, bytes);
    assert_memory_equal(bytes, "\x00\x40\x7f\xff\x02\x04", kv_head_bytes(KV_Q8, 4));
    kv_encode(KV_FP8, (float[]){448, -1}, 2, bytes);
    assert_memory_equal(bytes, "\x80\x3f\x7e\xb8", kv_head_bytes(KV_FP8, 2));
    /* The second block is exact only if its largest value is stored as 4, and not as 6. */
    kv_encode(KV_NVFP4, (float[18]){1344, -112, [16] = 8, 6}, 18, bytes);
    assert_memory_equal(bytes, "\x80\x3f\x76\x40\x97\0\0\0\0\0\0\0\x56",
                        kv_head_bytes(KV_NVFP4, 18));
}

/* The relative error of encoding and decoding, in the L2 norm. */
static double round_trip(enum kv_type type, const float *values, int dim)
{
    uint8_t bytes[KV_HEAD_BYTES_MAX];
    float got[KV_HEAD_DIM_MAX];
    memset(bytes, 0xaa, sizeof bytes);
    kv_encode(type, values, dim, bytes);
    assert_int_equal(bytes[kv_head_bytes(type, dim)], 0xaa);
    kv_decode(type, bytes, dim, got);
    double error = 0, norm = 1e-300;
    for (int i = 0; i < dim; i++) {
        error += pow((double)got[i] - values[i], 2);
        norm += pow(values[i], 2);
    }
    return sqrt(error / norm);
}

static void precision_is_the_same_at_any_magnitude(void **state)
{
    static const double bounds[] = {[KV_Q8] = 0.008, [KV_FP8] = 0.0625, [KV_NVFP4] = 0.12};
    uint64_t random = 0;
    for (enum kv_type type = KV_Q8; type <= KV_NVFP4; type++) {
        for (size_t d = 0; d < ARRAY_SIZE(dims); d++) {
            float values[KV_HEAD_DIM_MAX] = {0};
            assert_true(round_trip(type, values, dims[d]) == 0);
            for (int exponent = -100; exponent <= 120; exponent += 5) {
                for (int i = 0; i < dims[d]; i++)
                    values[i] = ldexpf(random_signed(&random), exponent);
                assert_true(round_trip(type, values, dims[d]) < bounds[type]);
            }
            for (int i = 0; i < 2; i++) {
                values[dims[d] - 1] = i ? NAN : -INFINITY;
                assert_true(isnan(round_trip(type, values, dims[d])));
            }
        }
    }
}

static void rotation_is_by_sylvesters_matrix(void **state)
{
    for (size_t d = 0; d < ARRAY_SIZE(dims); d++) {
        for (int column = 0, dim = dims[d], run = 1 << __builtin_ctz(dim); column < dim; column++) {
            float values[KV_HEAD_DIM_MAX] = {0};
            values[column] = sqrtf((float)run);
            kv_rotate(values, dim);
            for (int row = 0; row < dim; row++) {
                float entry = __builtin_parity(row & column & (run - 1)) ? -1 : 1;
                assert_true(fabsf(values[row] - (row / run == column / run ? entry : 0)) < 1e-6F);
            }
        }
    }
}

/* The mean distance of a back end's logprobs from ref's in f16. */
static double distance_from_f16(struct random_model *model, const struct backend_class *class,
                                enum kv_type type)
{
    static results expected, got;
    model->lengths[0] = 60;
    model->kv_type = KV_F16;
    random_model_run(model, &backend_ref, NULL, false, 1, N_ROWS_MAX, expected);
    model->kv_type = type;
    random_model_run(model, class, NULL, false, 1, N_ROWS_MAX, got);
    double sum = 0;
    for (int i = 0; i < model->lengths[0]; i++)
        sum += fabsf(got[0][i].logprob - expected[0][i].logprob);
    return sum / model->lengths[0];
}

static void models_stay_near_f16(void **state)
{
    static const double bounds[] = {[KV_Q8] = 0.01, [KV_FP8] = 0.02, [KV_NVFP4] = 0.05};
    for (int seed = 0; seed < 6; seed++) {
        CLEANUP(random_model_destroy) struct random_model model;
        random_model_init(&model, seed, ANY_FORMAT);
        for (enum kv_type type = KV_Q8; type <= KV_NVFP4; type++) {
            double distance = distance_from_f16(&model, &backend_ref, type);
            assert_true(distance > 0 && distance < bounds[type]);
            assert_true(distance_from_f16(&model, &backend_cpu, type) < bounds[type]);
        }
    }
}

/* Sets the key biases in the channels that RoPE turns slowest, where Qwen2 has huge ones. */
static void set_key_biases(struct program *program, float bias)
{
    int half = program->ropes[0].dim / 2;
    program->ropes[0].frequencies[half - 1] = 1e-6F;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind != OP_KV_STORE)
            continue;
        const struct tensor *biases = program->ops[program->ops[op->in].in].bias;
        for (int i = half - 1; i < biases->n_columns; i += half)
            ((float *)biases->data)[i] = bias;
    }
}

static void huge_key_biases_cost_little(void **state)
{
    CLEANUP(random_model_destroy) struct random_model model;
    random_model_init(&model, 3, FORMAT_F32);
    for (enum kv_type type = KV_Q8; type <= KV_NVFP4; type++) {
        set_key_biases(&model.program, 0);
        double usual = distance_from_f16(&model, &backend_ref, type);
        set_key_biases(&model.program, 100);
        assert_true(distance_from_f16(&model, &backend_ref, type) < 1.5 * usual);
        assert_true(distance_from_f16(&model, &backend_cpu, type) < 1.5 * usual);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(e4m3_is_as_in_torch),
        cmocka_unit_test(e2m1_is_as_in_ml_dtypes),
        cmocka_unit_test(bytes_are_laid_out_as_documented),
        cmocka_unit_test(precision_is_the_same_at_any_magnitude),
        cmocka_unit_test(rotation_is_by_sylvesters_matrix),
        cmocka_unit_test(models_stay_near_f16),
        cmocka_unit_test(huge_key_biases_cost_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
