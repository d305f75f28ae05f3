/*
 * Fuzzes the call reader. The input is a byte of settings, then an answer that may contain marks.
 * The calls and the text must not depend on how the answer is cut into pieces, and if there is no
 * call, no byte may be lost.
 */
#include <string.h>

#include "common/base/utf8.h"
#include "libkv/chat/formats/reader.h"
#include "tests/fuzz/fuzz.h"

struct outcome {
    struct buf text;
    struct calls calls;
};

static void outcome_free(struct outcome *outcome)
{
    buf_free(&outcome->text);
    calls_free(&outcome->calls);
}

static struct outcome read_in_steps(struct call_rules rules, const struct buf *answer, size_t step)
{
    CLEANUP(json_object_putp) struct json_object *tools = json_literal("[{\"name\": \"get\"}]");
    CLEANUP(call_reader_freep) struct call_reader *reader = call_reader_new(&rules, tools);
    struct outcome outcome = {0};
    for (size_t at = 0; at <= answer->size; at += step) {
        CLEANUP(calls_free) struct calls deltas = {0};
        CLEANUP(buf_free) struct buf opening = {0};
        call_reader_add(reader, buf_string(answer) + at, MIN(step, answer->size - at),
                        at + step > answer->size, &outcome.text, &deltas);
        calls_append(&outcome.calls, &deltas);
        REQUIRE(!call_reader_opening(reader, &opening) ||
                memmem(buf_string(answer), answer->size, buf_string(&opening), opening.size));
    }
    REQUIRE(call_reader_count(reader) == (int)outcome.calls.n);
    return outcome;
}

static bool equal(const struct buf *a, const struct buf *b)
{
    return a->size == b->size && memcmp(buf_string(a), buf_string(b), a->size) == 0;
}

/* `answer` gets the whole characters and the marks. `unmarked` has each mark as its tag's text. */
static void clean(const struct call_syntax *syntax, const char *bytes, size_t size,
                  struct buf *answer, struct buf *unmarked)
{
    for (size_t at = 0, n; at < size; at += n) {
        int32_t code;
        n = utf8_decode(bytes + at, size - at, &code);
        int tag = call_tag_of_mark(bytes[at]);
        if (code >= 0) {
            buf_add(answer, bytes + at, n);
            buf_add(unmarked, bytes + at, n);
        } else if (tag >= 0 && syntax->tokens[tag] >= 0) {
            buf_add_string(answer, call_tag(syntax, tag));
            buf_add_string(unmarked, call_tag_text(syntax, tag));
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct call_rules rules = {.syntax.format = call_formats[data[0] % n_call_formats],
                               .mix = data[0] & 8 ? MIX_NEVER : MIX_FREELY,
                               .only_one = data[0] & 16};
    for (int tag = 0; tag < N_TAGS; tag++)
        rules.syntax.tokens[tag] = data[0] & 4 && *call_tag_text(&rules.syntax, tag) ? tag : -1;
    CLEANUP(buf_free) struct buf answer = {0};
    CLEANUP(buf_free) struct buf unmarked = {0};
    clean(&rules.syntax, (const char *)data + 1, size - 1, &answer, &unmarked);

    CLEANUP(outcome_free) struct outcome whole = read_in_steps(rules, &answer, answer.size + 1);
    CLEANUP(outcome_free) struct outcome cut = read_in_steps(rules, &answer, 1 + data[0] / 32);
    REQUIRE(equal(&whole.text, &cut.text) && whole.calls.n == cut.calls.n);
    REQUIRE(fuzz_is_utf8(buf_string(&whole.text), whole.text.size));
    REQUIRE(whole.calls.n > 0 || equal(&whole.text, &unmarked));
    for (size_t i = 0; i < whole.calls.n; i++) {
        const struct call *a = &whole.calls.items[i], *b = &cut.calls.items[i];
        REQUIRE(*a->name && strcmp(a->name, b->name) == 0 && equal(&a->arguments, &b->arguments));
        REQUIRE(fuzz_is_utf8(a->name, strlen(a->name)) &&
                fuzz_is_utf8(buf_string(&a->arguments), a->arguments.size));
    }
    return 0;
}
