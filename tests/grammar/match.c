/*
 * Reads {"schema": ..., "texts": [...]} from each line, and prints a character for each text: 1 if
 * the grammar matches it, ~ if it is only a prefix of a match, and 0 otherwise. For a schema that
 * does not compile, prints the error.
 */
#include <stdio.h>

#include "libkv/grammar/compile.h"
#include "libkv/grammar/matcher.h"

static char match_text(const struct grammar *grammar, struct json_object *text)
{
    CLEANUP(matcher_destroy) struct matcher matcher;
    matcher_init(&matcher, grammar);
    matcher_accept(&matcher, json_object_get_string(text), json_object_get_string_len(text));
    return (char)(matcher_is_complete(&matcher) ? '1' : matcher.stacks.n ? '~' : '0');
}

static int run_case(const char *line, size_t size, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *test_case = NULL;
    CLEANUP(grammar_freep) struct grammar *grammar = grammar_new();
    struct compile_options options = {.work = &(int64_t){COMPILE_WORK}};
    int r;
    if ((r = json_parse(line, size, &test_case, error)) < 0 ||
        (r = compile_schema(grammar, json_get(test_case, "schema"), options, error)) < 0 ||
        (r = grammar_finish(grammar, r, error)) < 0)
        return r;
    struct json_object *texts = json_get(test_case, "texts");
    for (size_t i = 0; i < json_length(texts); i++)
        putchar(match_text(grammar, json_object_array_get_idx(texts, i)));
    return 0;
}

int main(void)
{
    CLEANUP(freep) char *line = NULL;
    struct error error;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;)
        puts(run_case(line, size - 1, &error) < 0 ? error.message : "");
    return 0;
}
