/*
 * The input is a schema, followed by bytes that pick tokens. Each mask must equal the result of
 * trying every token, no reply may get stuck, and a complete reply must satisfy the schema.
 */
#include <string.h>

#include "common/base/bits.h"
#include "common/base/random.h"
#include "libkv/grammar/compile.h"
#include "libkv/grammar/token_trie.h"
#include "libkv/grammar/validate.h"
#include "tests/fuzz/fuzz.h"

static const char *const pieces[] = {
    "\", \"",    "\": ", "\"}", "\"]", "ab", "\\n",  "\\u00", "é",
    "a\xf0\x9f", "12",   ".5",  "}]",  ", ", "null", "\"\"",  "seventeen letters",
    "a"};

enum { N_TOKENS = 256 + ARRAY_SIZE(pieces), STEPS_MAX = 60, STACKS_CHECKED_MAX = 8 };

static struct error error;

static void decode(const void *context, int32_t token, bool first, struct buf *out)
{
    if (token < 256)
        buf_add(out, &(uint8_t){(uint8_t)token}, 1);
    else
        buf_add_string(out, pieces[token - 256]);
}

static bool can_read(struct matcher *matcher, int32_t token)
{
    char byte = (char)token;
    const char *bytes = token < 256 ? &byte : pieces[token - 256];
    struct stack_set here = matcher_stacks(matcher), at = here;
    for (size_t i = 0; i < (token < 256 ? 1 : strlen(bytes)); i++)
        at = matcher_step(matcher, at, (uint8_t)bytes[i]);
    matcher_rewind(matcher, here);
    return at.first < at.end;
}

/* json-c cuts a key at a NUL and clamps a long integer, so such texts are not validated. */
static void check_complete(struct json_object *schema, const struct buf *text)
{
    CLEANUP(json_object_putp) struct json_object *value = NULL;
    CLEANUP(schemas_free) struct schemas all = {0};
    REQUIRE(fuzz_is_utf8(text->data, text->size));
    REQUIRE(json_parse(text->data, text->size, &value, &error) >= 0);
    REQUIRE(schemas_read(schema, NULL, &all, &error) >= 0);
    size_t n_digits = 0;
    for (const char *at = text->data; *at; at++)
        n_digits = MAX(n_digits, strspn(at, "0123456789"));
    int64_t work = COMPILE_WORK;
    REQUIRE(validate(&all, all.items[0], value, &work) || work <= 0 || n_digits > 18 ||
            strstr(text->data, "\\u0000"));
}

static void random_walk(const struct grammar *grammar, struct json_object *schema,
                        struct part picks)
{
    static struct token_trie *token_trie;
    token_trie = token_trie ?: token_trie_new(N_TOKENS, decode, NULL);
    CLEANUP(matcher_destroy) struct matcher matcher;
    CLEANUP(buf_free) struct buf text = {0};
    matcher_init(&matcher, grammar);
    for (size_t step = 0; step < STEPS_MAX && matcher.stacks.n <= STACKS_CHECKED_MAX; step++) {
        uint32_t mask[DIV_UP(N_TOKENS, BITS_PER_WORD)];
        int32_t allowed[N_TOKENS], n = 0;
        token_trie_fill_mask(token_trie, &matcher, false, mask);
        for (int32_t token = 0; token < (int32_t)N_TOKENS; token++) {
            REQUIRE(bits_has(mask, token) == can_read(&matcher, token));
            if (bits_has(mask, token))
                allowed[n++] = token;
        }
        bool is_complete = matcher_is_complete(&matcher);
        REQUIRE(n > 0 || is_complete);
        if (is_complete)
            check_complete(schema, &text);
        if (n == 0)
            return;
        size_t start = text.size;
        decode(
            NULL,
            allowed[(step < picks.size ? (uint8_t)picks.bytes[step] : random_at(picks.size, step)) %
                    n],
            false, &text);
        matcher_accept(&matcher, text.data + start, text.size - start);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct part input = {(const char *)data, size}, text = fuzz_take(&input);
    CLEANUP(json_object_putp) struct json_object *schema = NULL;
    CLEANUP(grammar_freep) struct grammar *grammar = grammar_new();
    if (!text.size || !fuzz_is_utf8(text.bytes, text.size) ||
        !fuzz_passed(json_parse(text.bytes, text.size, &schema, &error), &error))
        return 0;
    struct compile_options options = {.work = &(int64_t){COMPILE_WORK / 100}};
    int32_t rule = compile_schema(grammar, schema, options, &error);
    if (fuzz_passed(rule, &error) && fuzz_passed(grammar_finish(grammar, rule, &error), &error))
        random_walk(grammar, schema, input);
    return 0;
}
