/* As much of cmocka as unit/backend.c uses, for a processor that it is not installed for. */
#pragma once

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
};

#define cmocka_unit_test(function) ((struct CMUnitTest){#function, function})
#define fail_msg(...) (fprintf(stderr, __VA_ARGS__), abort())
#define assert_true(condition) assert(condition)
#define assert_int_equal(a, b) assert((a) == (b))
#define assert_in_range(value, least, most) assert((least) <= (value) && (value) <= (most))
#define assert_memory_equal(a, b, size) assert(memcmp(a, b, size) == 0)

#define cmocka_run_group_tests(tests, set_up, tear_down) \
    run_tests(tests, sizeof(tests) / sizeof *(tests))

static inline int run_tests(const struct CMUnitTest *tests, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        tests[i].run(NULL);
        printf("ok %s\n", tests[i].name);
        fflush(stdout);
    }
    return 0;
}
