/* Tests common/base: sizes and durations, encodings, error messages, JSON and cgroup limits. */
#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/units.h"
#include "common/base/utf8.h"
#include "tests/support/unit.h"

static void sizes_and_durations(void **state)
{
    static const struct {
        const char *text;
        int64_t size, ms; /* -1: refused */
    } cases[] = {
        {"512M", 512 << 20, 512 * 60000},
        {"1.5 gib", 3 << 29, -1},
        {"60%", 600, -1},
        {"30s", -1, 30000},
        {"2h", -1, 7200000},
        {"7", 7, 7000},
        {"", -1, -1},
        {"-1", -1, -1},
        {"nan", -1, -1},
        {"1e99", -1, -1},
        {"1,5G", -1, -1},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error error;
        uint64_t size;
        int64_t ms;
        assert_int_equal(units_parse_size(cases[i].text, 1000, &size, &error) < 0 ? UINT64_MAX
                                                                                  : size,
                         cases[i].size);
        assert_int_equal(units_parse_duration(cases[i].text, &ms, &error) < 0 ? -1 : ms,
                         cases[i].ms);
    }
    assert_string_equal(units_size(3 << 29).text, "1.5 GiB");
}

static void every_character_round_trips_but_surrogates(void **state)
{
    for (int32_t code = 0, back; code <= 0x110000; code++) {
        char bytes[4];
        size_t size = utf8_encode(code, bytes);
        utf8_decode(bytes, size, &back);
        assert_int_equal(back, code >> 11 == 0x1b || code == 0x110000 ? UTF8_INVALID : code);
    }
    assert_int_equal(utf8_valid_prefix("a\xc0\x80", 3), 1);
    assert_int_equal(utf8_valid_prefix("a\xe0\x9f\xbf", 4), 1);
}

static void sanitizing_gives_valid_utf8(void **state)
{
    static const char alphabet[] = "\xff\xfe\xef\xbb\xbf\xd8\xdc\xc3\xa9z";
    uint64_t random = 0;
    for (int trial = 0; trial < 100000; trial++) {
        CLEANUP(buf_free) struct buf text = {0};
        for (uint32_t n = random_below(&random, 10); n > 0; n--)
            buf_add(&text, &alphabet[random_below(&random, sizeof alphabet)], 1);
        encoding_sanitize_utf8(&text);
        assert_int_equal(utf8_valid_prefix(buf_string(&text), text.size), text.size);
    }
}

static void error_messages_are_valid_utf8(void **state)
{
    struct error error;
    assert_int_equal(error_wrap(&error, error_set(&error, EINVAL, "in\xff"), "out"), -EINVAL);
    assert_string_equal(error.message, "out: in?");
}

static void assert_written(struct json_object *value, enum json_layout layout, const char *expected)
{
    CLEANUP(freep) char *text = json_to_string(value, layout);
    assert_string_equal(text, expected);
}

static void json_parse_limits_the_values_by_default(void **state)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, "[");
    for (int i = 0; i < JSON_VALUES_MAX / (1 + JSON_OBJECT_SURCHARGE); i++)
        buf_add_string(&text, "{},");
    buf_add_string(&text, "0]");
    struct json_object *value;
    assert_int_equal(json_parse(text.data, text.size, &value, &(struct error){0}), -E2BIG);
}

static void json_layouts_keep_their_bytes(void **state)
{
    CLEANUP(json_object_putp)
    struct json_object *value =
        json_literal("{\"a/\": [1.50, 2e0, {}], \"b\": \"\\u009b\\u00a0\"}");
    assert_written(value, JSON_COMPACT, "{\"a/\":[1.50,2e0,{}],\"b\":\"\\u009b\xc2\xa0\"}");
    assert_written(value, JSON_MINIMAL, "{\"a/\":[1.50,2e0,{}],\"b\":\"\xc2\x9b\xc2\xa0\"}");
    assert_written(value, JSON_PYTHON, "{\"a/\": [1.5, 2.0, {}], \"b\": \"\xc2\x9b\xc2\xa0\"}");
    assert_written(value, JSON_INDENTED,
                   "{\n \"a/\": [\n  1.5,\n  2.0,\n  {}],\n \"b\": \"\xc2\x9b\xc2\xa0\"}");

    CLEANUP(json_writer_free) struct json_writer writer = {0};
    json_begin_object(&writer, NULL);
    json_write_text(&writer, "\n", "\xff\0", 2);
    json_write_float(&writer, "whole", -2);
    json_write_string(&writer, "none", NULL);
    json_end_object(&writer);
    assert_string_equal(writer.text.data,
                        "{\"\\n\":\"" UTF8_REPLACEMENT "\\u0000\",\"whole\":-2.0,\"none\":null}");
}

static struct json_object *random_json(uint64_t *random, int depth)
{
    char bytes[8] = {0};
    uint32_t size = random_below(random, sizeof bytes), kind = random_below(random, depth ? 8 : 6);
    for (uint32_t i = 0; i < size; i++)
        bytes[i] = (char)random_below(random, 256);
    uint64_t bits = random_at(*random, 0);
    if (kind < 2)
        return kind ? json_object_new_boolean(size % 2) : NULL;
    if (kind < 4)
        return kind == 2 ? json_object_new_int64((int64_t)bits) : json_object_new_uint64(bits);
    if (kind < 6)
        return kind == 4 ? json_object_new_double((double)bits / 7)
                         : json_object_new_string_len(bytes, (int)size);
    struct json_object *value = kind == 6 ? json_object_new_array() : json_object_new_object();
    for (uint32_t i = 0; i < size; i++) {
        if (kind == 6)
            json_object_array_add(value, random_json(random, depth - 1));
        else
            json_object_object_add(value, bytes + i, random_json(random, depth - 1));
    }
    return value;
}

/* Existing stores hold JSON that json-c wrote, so the writer must give the same bytes. */
static void json_writer_agrees_with_json_c(void **state)
{
    uint64_t random = 0;
    for (int trial = 0; trial < 10000; trial++) {
        CLEANUP(json_object_putp) struct json_object *value = random_json(&random, 3);
        assert_written(value, JSON_MINIMAL,
                       json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
        assert_written(value, JSON_SPACED, json_object_to_json_string(value));
    }
}

static void json_limits_are_enforced(void **state)
{
    static const struct {
        const char *text;
        int result;
    } cases[] = {
        {"[[1, 2], 3]", 0},
        {"[\",,,,,,\"]", 0},
        {"[1, 2, 3, 4, 5]", -E2BIG},
        {"[{}, {}]", -E2BIG},
        {"[/*\"*/1,2,3,4,5]", -E2BIG},
        {"[[[1]]]", -EINVAL},
        {"{\"\\u0000\": 1}", -EINVAL},
        {"[1] 2", -EINVAL},
        {"\"more than twenty bytes\"", -EFBIG},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct json_limits limits = {20, 3, &(int64_t){4}, 1, .refuses_nul_in_key = true};
        CLEANUP(json_object_putp) struct json_object *value = NULL;
        struct error error;
        assert_int_equal(
            json_parse_bounded(cases[i].text, strlen(cases[i].text), &limits, &value, &error),
            cases[i].result);
    }
}

static void write_file(const char *root, const char *name, const char *text)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", root, name);
    CLEANUP(freep) char *folder = xstrdup(path);
    struct error error;
    assert_int_equal(file_make_folders(dirname(folder), 0700, &error), 0);
    FILE *file = fopen(path, "w");
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    return remove(path);
}

static void assert_limits(const char *root, const char *membership, int cpus, int memory)
{
    write_file(root, "membership", membership);
    CLEANUP(freep) char *path = xasprintf("%s/membership", root);
    double got_cpus = 64, got_memory = 9999;
    machine_apply_cgroups(path, root, &got_cpus, &got_memory);
    assert_true(got_cpus == cpus && got_memory == memory);
}

static void the_tightest_cgroup_limit_applies(void **state)
{
    char root[] = "/tmp/cgroup.XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "a/cpu.max", "200000 100000\n");
    write_file(root, "a/b/cpu.max", "max 100000\n");
    write_file(root, "a/b/memory.max", "4096\n");
    write_file(root, "cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    write_file(root, "cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    write_file(root, "memory/c/memory.limit_in_bytes", "9223372036854771712\n");
    assert_limits(root, "0::/a/b\n", 2, 4096);
    assert_limits(root, "0::/\n", 64, 9999);
    assert_limits(root, "4:memory:/c\n1:cpu,cpuacct:/not/mounted/here\n", 3, 9999);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_durations),
        cmocka_unit_test(every_character_round_trips_but_surrogates),
        cmocka_unit_test(sanitizing_gives_valid_utf8),
        cmocka_unit_test(error_messages_are_valid_utf8),
        cmocka_unit_test(json_parse_limits_the_values_by_default),
        cmocka_unit_test(json_layouts_keep_their_bytes),
        cmocka_unit_test(json_writer_agrees_with_json_c),
        cmocka_unit_test(json_limits_are_enforced),
        cmocka_unit_test(the_tightest_cgroup_limit_applies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
