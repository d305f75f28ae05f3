/* The packing of layers into cache groups, in the shapes of published models. */
#include "kernels/ir/cache_layout.h"

#include "common/base/alloc.h"
#include "tests/support/unit.h"

enum { N_LAYERS_MAX = 80, CONTEXT = 32768 };

/* Every `period`th layer is global. `n_layers` counts only those that store keys and values. */
struct shape {
    int n_layers, period;
    struct layer_shape sliding, global;
    int n_groups;
};

/* Checks the places, and returns the pages' bytes at CONTEXT over what the layers need. */
static double pack(struct shape shape)
{
    struct layer_shape layers[N_LAYERS_MAX];
    struct layer_place places[N_LAYERS_MAX];
    double needed = 0;
    for (int i = 0; i < shape.n_layers; i++) {
        layers[i] = (i + 1) % shape.period ? shape.sliding : shape.global;
        size_t token_bytes = 2 * kv_head_bytes(KV_F16, layers[i].head_dim) * layers[i].n_kv_heads;
        places[i].bytes = PAGE_TOKENS * token_bytes;
        needed += (double)token_bytes * (layers[i].window ?: CONTEXT);
    }
    struct cache_layout layout =
        cache_layout_pack(&(struct program){.layers = layers, .n_layers = shape.n_layers}, places);
    assert_int_equal(layout.n_groups, shape.n_groups);

    size_t used[CACHE_GROUPS_MAX] = {0};
    for (int i = 0; i < shape.n_layers; i++) {
        assert_int_equal(layout.windows[places[i].group], layers[i].window);
        assert_true(layers[i].window > 0 || places[i].group == 0);
        assert_int_equal(places[i].offset, used[places[i].group]);
        assert_in_range(used[places[i].group] += places[i].bytes, 1, layout.page_bytes);
    }
    int n_pages = 0;
    for (int i = 0; i < layout.n_groups; i++) /* A window may start anywhere in a page. */
        n_pages += layout.windows[i] ? layout.windows[i] / PAGE_TOKENS + 1 : CONTEXT / PAGE_TOKENS;
    return (double)layout.page_bytes * n_pages / needed;
}

static void published_models_waste_little(void **state)
{
    static const struct shape shapes[] = {
        {26, 6, {4, 1, 256, 512}, {4, 1, 256, 0}, 7},      /* Gemma 3 1B */
        {62, 6, {32, 16, 128, 1024}, {32, 16, 128, 0}, 7}, /* Gemma 3 27B */
        {15, 5, {8, 1, 256, 512}, {8, 1, 512, 0}, 3},      /* Gemma 4 E2B */
        {48, 6, {16, 8, 256, 1024}, {16, 1, 512, 0}, 21},  /* Gemma 4 12B */
        {30, 6, {16, 8, 256, 1024}, {16, 2, 512, 0}, 14},  /* Gemma 4 26B */
        {60, 6, {32, 16, 256, 1024}, {32, 4, 512, 0}, 11}, /* Gemma 4 31B */
        {24, 2, {64, 8, 64, 128}, {64, 8, 64, 0}, 2},      /* gpt-oss-20b */
        {32, 33, {32, 8, 128, 4096}, .n_groups = 1},       /* Mistral 7B v0.1 */
    };
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        double ratio = pack(shapes[i]);
        print_message("%d layers: %.3f\n", shapes[i].n_layers, ratio);
        assert_true(ratio >= 1 && ratio < 1.1);
    }
}

static void a_page_grows_only_if_it_must(void **state)
{
    assert_true(pack((struct shape){5, 1, .global = {4, 2, 10, 0}, .n_groups = 1}) == 1);
    pack((struct shape){3, 3, {8, 8, 64, 32}, {8, 1, 64, 0}, 3});    /* for one sliding layer */
    pack((struct shape){80, 80, {1, 1, 64, 32}, {1, 1, 64, 0}, 28}); /* for fewer groups */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_models_waste_little),
        cmocka_unit_test(a_page_grows_only_if_it_must),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
