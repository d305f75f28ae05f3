/* The pool's eviction order, duplicate pages, and the consistency check. */
#include "libkv/cache/cache.h"
#include "tests/support/unit.h"

static struct account account = {.weight = 1};

static struct page_key key(int n)
{
    return (struct page_key){{[31] = n}}; /* All keys fall in one bucket. */
}

static int32_t find(const struct cache *cache, int n)
{
    struct page_key wanted = key(n);
    return cache_find(cache, &wanted);
}

static int32_t add(struct cache *cache, int n)
{
    struct page_key own = key(n);
    int32_t page = cache_allocate(cache, cache_tenant_usage(cache, &account));
    cache_set_key(cache, page, &own, PAGE_TOKENS);
    cache_page(cache, page)->n_filled = PAGE_TOKENS;
    return page;
}

static void eviction_is_least_recently_used_first(void **state)
{
    struct cache_budget budget = {3, 3, 0};
    struct cache *cache = cache_new(&(struct cache_config){8, 1, .budget = &budget});
    for (int n = 1; n <= 3; n++)
        cache_release(cache, add(cache, n), 0);
    cache_retain(cache, find(cache, 1));
    cache_release(cache, find(cache, 1), 0);

    static const int order[] = {2, 3, 1};
    for (int i = 0; i < 3; i++) {
        int32_t victim = find(cache, order[i]);
        assert_int_equal(cache_available(cache), 3 - i);
        assert_int_equal(cache_allocate(cache, cache_tenant_usage(cache, &account)), victim);
        assert_int_equal(find(cache, order[i]), CACHE_MISS);
    }
    cache_free(cache);
}

static void a_duplicate_page_is_not_cached(void **state)
{
    struct cache_budget budget = {8, 8, 0};
    struct cache *cache = cache_new(&(struct cache_config){8, 1, .budget = &budget});
    int32_t first = add(cache, 1), second = add(cache, 1);
    cache_release(cache, first, 0);
    cache_release(cache, second, 0);
    assert_int_equal(find(cache, 1), first);
    assert_int_equal(cache_count(cache).cached, 1);
    assert_int_equal(cache_allocate(cache, cache_tenant_usage(cache, &account)),
                     second); /* before any more memory is committed */
    assert_int_equal(budget.free_bytes, 6);
    cache_free(cache);
}

static void the_consistency_check_finds_a_leaked_reference(void **state)
{
    struct cache_budget budget = {2, 2, 0};
    struct cache *cache = cache_new(&(struct cache_config){2, 1, .budget = &budget});
    add(cache, 1);
    assert_true(cache_is_consistent(cache, (int[]){1, 0}));
    assert_false(cache_is_consistent(cache, (int[]){0, 0}));
    cache_free(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eviction_is_least_recently_used_first),
        cmocka_unit_test(a_duplicate_page_is_not_cached),
        cmocka_unit_test(the_consistency_check_finds_a_leaked_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
