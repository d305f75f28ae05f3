/* Tests common/catalog: parsing model names, and finding models in caches that others write. */
#include "tests/support/unit.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/catalog/catalog.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define DIGEST COMMIT "0123456789abcdef01234567"
#define REPO "hub/models--acme--tiny"
#define SNAPSHOT REPO "/snapshots/" COMMIT
#define TWO_SHARDS                                                                  \
    "{\"weight_map\": {\"x\": \"b.safetensors\", \"y\": \"a.safetensors\", \"z\": " \
    "\"b.safetensors\"}}"

/* Each test runs in an empty folder, which is both its cmocka state and HF_HOME. */
static int enter_home(void **state)
{
    CLEANUP(freep) char *pattern = xasprintf("%s/kv-hub-XXXXXX", file_env("TMPDIR") ?: "/tmp");
    if (!mkdtemp(pattern) || chdir(pattern) < 0 || !(*state = realpath(".", NULL)))
        return -1;
    unsetenv("HF_HUB_CACHE");
    unsetenv("HUGGINGFACE_HUB_CACHE");
    unsetenv("HF_TOKEN_PATH");
    unsetenv("LLAMA_CACHE");
    return setenv("OLLAMA_MODELS", "ollama", 1) || setenv("HF_HOME", *state, 1);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    return remove(path);
}

static int remove_home(void **state)
{
    CLEANUP(freep) char *home = *state;
    return chdir("/") || nftw(home, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *path, const char *text)
{
    CLEANUP(freep) char *folder = xmemdup(path, strrchr(path, '/') - path);
    assert_int_equal(file_make_folders(folder, 0700, &(struct error){0}), 0);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void write_model(void)
{
    write_file(REPO "/refs/main", COMMIT);
    write_file(SNAPSHOT "/config.json", "{\"model_type\": \"llama\"}");
    write_file(SNAPSHOT "/" HUB_WEIGHTS, "12345");
}

static void expect_path(char *path, const char *expected)
{
    assert_string_equal(path, expected);
    free(path);
}

static void expect_folder(const char *ref, const char *home, const char *relative)
{
    CLEANUP(freep) char *folder = NULL, *expected = xasprintf("%s/%s", home, relative);
    struct error error;
    if (catalog_resolve(ref, &folder, &error) < 0)
        fail_msg("%s: %s", ref, error.message);
    assert_string_equal(folder, expected);
}

static void expect_refusal(const char *ref, int result, const char *words)
{
    char *folder;
    struct error error;
    assert_int_equal(catalog_resolve(ref, &folder, &error), result);
    assert_null(folder);
    if (!strstr(error.message, words))
        fail_msg("'%s' lacks '%s'", error.message, words);
}

static void variables_override_each_other_in_order(void **state)
{
    static const struct {
        const char *variable, *value, *cache, *token;
    } steps[] = {
        {"HOME", "/h", "/h/.cache/huggingface/hub", "/h/.cache/huggingface/token"},
        {"XDG_CACHE_HOME", "/x", "/x/huggingface/hub", "/x/huggingface/token"},
        {"HF_HOME", "~/hf", "/h/hf/hub", "/h/hf/token"},
        {"HUGGINGFACE_HUB_CACHE", "/old", "/old", "/h/hf/token"},
        {"HF_HUB_CACHE", "/new", "/new", "/h/hf/token"},
        {"HF_TOKEN_PATH", "/secret", "/new", "/secret"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        setenv(steps[i].variable, "", 1);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        setenv(steps[i].variable, steps[i].value, 1);
        expect_path(hub_cache_folder(), steps[i].cache);
        expect_path(hub_token_path(), steps[i].token);
    }
}

static void ids_and_urls_are_parsed(void **state)
{
    static const struct {
        const char *text, *id, *revision, *repo;
    } cases[] = {
        {"gpt2", "gpt2", "main", "models--gpt2"},
        {"Qwen/Qwen3-0.6B", "Qwen/Qwen3-0.6B", "main", "models--Qwen--Qwen3-0.6B"},
        {"a/b@refs/pr/1", "a/b", "refs/pr/1", "models--a--b"},
        {"https://huggingface.co/a/b", "a/b", "main", "models--a--b"},
        {"https://huggingface.co/a/b/?library=x#top", "a/b", "main", "models--a--b"},
        {"https://huggingface.co/a/b.git", "a/b", "main", "models--a--b"},
        {"https://huggingface.co/a/b@v1", "a/b", "v1", "models--a--b"},
        {"https://hf.co/a/b/tree/v1.0", "a/b", "v1.0", "models--a--b"},
        {"huggingface.co/a/b/blob/dev/config.json", "a/b", "dev", "models--a--b"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct hub_name name;
        assert_int_equal(hub_parse_name(cases[i].text, &name, &(struct error){0}), 0);
        assert_string_equal(name.id, cases[i].id);
        assert_string_equal(name.revision, cases[i].revision);
        expect_path(hub_repo_name(&name), cases[i].repo);
    }
}

static void bad_names_are_refused(void **state)
{
    CLEANUP(freep) char *long_id = xasprintf("a/%097d", 0);
    CLEANUP(freep) char *long_revision = xasprintf("a/b@%0200d", 0);
    const char *const cases[] = {
        "",
        "/",
        "a/",
        "/a",
        "../a",
        "a/..",
        "a/b/c",
        "a--b",
        "a-/b",
        "a/-b",
        "-a",
        "a b",
        "a/b?c",
        "caf\xc3\xa9",
        "a/b.git",
        "@main",
        "a/b@",
        "a/b@..",
        "a/b@x/../y",
        "a/b@/x",
        "a/b@x/",
        "a/b@x@y",
        "a/b@%2e",
        long_id,
        long_revision,
        "https://hf.co/",
        "https://hf.co/datasets/a/b",
        "ftp://a/b",
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (hub_parse_name(cases[i], &(struct hub_name){0}, &(struct error){0}) != -EINVAL)
            fail_msg("'%s' was accepted", cases[i]);
}

static void accepted_names_stay_in_the_cache(void **state)
{
    static const char *const pieces[] = {"a", "b1", "/", ".",      "..",
                                         "-", "@",  ":", "hf.co/", "/tree/"};
    uint64_t seed = 1;
    size_t n_accepted = 0;
    for (int round = 0; round < 50000; round++) {
        CLEANUP(buf_free) struct buf text = {0};
        for (uint32_t n = 1 + random_below(&seed, 8); n > 0; n--)
            buf_add_string(&text, pieces[random_below(&seed, ARRAY_SIZE(pieces))]);
        struct hub_name name;
        struct error error;
        if (hub_parse_name(text.data, &name, &error) < 0)
            continue;
        n_accepted++;
        CLEANUP(freep) char *repo = hub_repo_name(&name);
        CLEANUP(freep) char *path = xasprintf("/%s/refs/%s/%s", name.id, name.revision, name.tag);
        assert_null(strchr(repo, '/'));
        assert_null(strstr(path, "/."));
        assert_null(strstr(path, "//"));
    }
    assert_true(n_accepted > 1000);
}

static void revisions_and_folders_resolve(void **state)
{
    write_model();
    write_file(REPO "/refs/refs/pr/1", COMMIT "\n");
    expect_folder("acme/tiny", *state, SNAPSHOT);
    expect_folder("acme/tiny@" COMMIT, *state, SNAPSHOT);
    expect_folder("acme/tiny@refs/pr/1", *state, SNAPSHOT);
    expect_folder("./hub/../" SNAPSHOT "/", *state, SNAPSHOT);

    write_file("acme/tiny/config.json", "{}");
    expect_folder("acme/tiny", *state, "acme/tiny");
}

static void what_is_missing_is_named(void **state)
{
    expect_refusal("acme/tiny", -ENOENT, "run `kvctl pull acme/tiny`");
    expect_refusal("./absent", -ENOENT, "there is no file or folder ./absent");
    expect_refusal("", -ENOENT, "neither a path nor a model id");
    write_file(REPO "/refs/main", COMMIT);
    write_file(SNAPSHOT "/config.json", "{}");
    expect_refusal("/dev/null", -ENOTDIR, "neither a folder nor a file");
    expect_refusal("acme/tiny@v2", -ENOENT, "run `kvctl pull acme/tiny@v2`");
    expect_refusal("acme/tiny", -ENOENT, HUB_WEIGHTS " is missing; run `kvctl pull");
    write_file(SNAPSHOT "/" HUB_INDEX, TWO_SHARDS);
    write_file(SNAPSHOT "/a.safetensors", "1");
    assert_int_equal(symlink("../../blobs/gone", SNAPSHOT "/b.safetensors"), 0);
    expect_refusal("acme/tiny", -ENOENT, "b.safetensors is missing");
    write_file(SNAPSHOT "/" HUB_WEIGHTS, "1");
    expect_refusal("Tiny", -ENOENT, "did you mean acme/tiny?");
}

/* Links to blobs are not resolved, because the loader finds shards by the first one's name. */
static void gguf_files_keep_their_names(void **state)
{
    write_file(REPO "/refs/main", COMMIT);
    write_file(REPO "/blobs/1", "1");
    write_file(SNAPSHOT "/t-Q8_0-00002-of-00002.gguf", "2");
    expect_refusal("acme/tiny:q8_0", -ENOENT, "00001-of-00002.gguf is missing; run `kvctl pull");
    assert_int_equal(symlink("../../blobs/1", SNAPSHOT "/t-Q8_0-00001-of-00002.gguf"), 0);
    const char *const refs[] = {"acme/tiny:q8_0", "acme/tiny", "hf.co/acme/tiny:Q8_0",
                                "./" SNAPSHOT "/t-Q8_0-00001-of-00002.gguf"};
    for (size_t i = 0; i < ARRAY_SIZE(refs); i++)
        expect_folder(refs[i], *state, SNAPSHOT "/t-Q8_0-00001-of-00002.gguf");
    expect_refusal("acme/tiny:F16", -ENOENT, "only Q8_0; run `kvctl pull acme/tiny:F16`");
    expect_refusal("models/t.gguf", -ENOENT, "there is no file models/t.gguf");
    expect_refusal("tiny:Q8_0", -ENOENT, "did you mean acme/tiny:Q8_0?");
}

static void ollama_is_searched_after_the_cache(void **state)
{
    static const char manifest[] = "{\"layers\": [{\"digest\": \"sha256:" DIGEST "\", "
                                   "\"mediaType\": \"application/vnd.ollama.image.model\"}]}";
    write_file("ollama/blobs/sha256-" DIGEST, "1");
    write_file("ollama/manifests/hf.co/acme/tiny/Q8_0", manifest);
    write_file("ollama/manifests/registry.ollama.ai/library/llama3.2/1b", manifest);
    expect_folder("acme/tiny:Q8_0", *state, "ollama/manifests/hf.co/acme/tiny/Q8_0");
    write_file(REPO "/refs/main", COMMIT);
    write_file(SNAPSHOT "/t-Q8_0.gguf", "1");
    expect_folder("acme/tiny:Q8_0", *state, SNAPSHOT "/t-Q8_0.gguf");
    expect_folder("hf.co/acme/tiny:Q8_0", *state, "ollama/manifests/hf.co/acme/tiny/Q8_0");
    expect_refusal("llama3.2", -ENOENT, "did you mean llama3.2:1b?");
    expect_refusal("qwen3:8b", -ENOENT, "`ollama pull` may get it");
}

static void a_damaged_ref_is_not_followed(void **state)
{
    CLEANUP(freep) char *huge = xasprintf("%01000d", 0);
    const char *const refs[] = {"", "../snapshots/" COMMIT, huge};
    write_model();
    for (size_t i = 0; i < ARRAY_SIZE(refs); i++) {
        write_file(REPO "/refs/main", refs[i]);
        expect_refusal("acme/tiny", -ENOENT, "does not hold a commit id; run `kvctl pull");
    }
}

static void shards_are_distinct_sorted_and_plain(void **state)
{
    static const char *const bad[] = {
        "[]",
        "{}",
        "{\"x\": null}",
        "{\"x\": 1}",
        "{\"x\": \"../a.safetensors\"}",
        "{\"x\": \"/a.safetensors\"}",
        "{\"x\": \"d/a.safetensors\"}",
        "{\"x\": \"config.json\"}",
        "{\"x\": \"a.safetensors\\u0000b\"}",
    };
    struct hub_shards shards;
    struct error error;
    write_file("./" HUB_INDEX, TWO_SHARDS);
    assert_int_equal(hub_read_shards(".", &shards, &error), 0);
    assert_int_equal(shards.n, 2);
    assert_string_equal(shards.names[0], "a.safetensors");
    assert_string_equal(shards.names[1], "b.safetensors");
    hub_shards_free(&shards);

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        CLEANUP(freep) char *index = xasprintf("{\"weight_map\": %s}", bad[i]);
        write_file("./" HUB_INDEX, index);
        assert_int_equal(hub_read_shards(".", &shards, &error), -EINVAL);
        hub_shards_free(&shards);
    }
}

static void only_usable_models_are_listed(void **state)
{
    CLEANUP(hub_models_free) struct hub_models list = {0};
    struct error error;
    assert_int_equal(catalog_list(&list, NULL, &error), 0);
    assert_int_equal(list.n, 0);

    write_model();
    write_file("hub/models--a/snapshots/" COMMIT "/config.json", "not JSON");
    write_file("hub/models--a/snapshots/" COMMIT "/" HUB_INDEX, TWO_SHARDS);
    write_file("hub/models--a/snapshots/" COMMIT "/a.safetensors", "1");
    write_file("hub/models--a/snapshots/" COMMIT "/b.safetensors", "12");
    write_file("hub/models--no--weights/refs/main", COMMIT);
    write_file("hub/models--no--weights/snapshots/" COMMIT "/config.json", "{}");
    write_file("hub/datasets--acme--tiny/refs/main", COMMIT);
    write_file("hub/models--stray", "");
    assert_int_equal(catalog_list(&list, NULL, &error), 0);
    assert_int_equal(list.n, 2);
    assert_string_equal(list.models[0].id, "a@" COMMIT);
    assert_string_equal(list.models[0].type, "");
    assert_int_equal(list.models[0].size_bytes, 3);
    assert_string_equal(list.models[1].id, "acme/tiny");
    assert_string_equal(list.models[1].type, "llama");
    assert_int_equal(list.models[1].size_bytes, 5);
    for (size_t i = 0; i < list.n; i++)
        expect_folder(list.models[i].id, *state, list.models[i].folder + strlen(*state) + 1);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, enter_home, remove_home)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(variables_override_each_other_in_order),
        TEST(ids_and_urls_are_parsed),
        TEST(bad_names_are_refused),
        TEST(accepted_names_stay_in_the_cache),
        TEST(revisions_and_folders_resolve),
        TEST(what_is_missing_is_named),
        TEST(gguf_files_keep_their_names),
        TEST(ollama_is_searched_after_the_cache),
        TEST(a_damaged_ref_is_not_followed),
        TEST(shards_are_distinct_sorted_and_plain),
        TEST(only_usable_models_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
