/*
 * Fuzzes chat templates. The input's parts are chat_template.jinja, a JSON request with messages,
 * tools and think, and tokenizer_config.json.
 */
#include <string.h>

#include "libkv/chat/template_private.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

/* Far below the daemon's limits, so that an endless template costs little. */
static const struct vm_settings limits = {
    .max_steps = 50000, .max_memory_bytes = 4 << 20, .max_text_bytes = 1 << 16, .now = 1700000000};

/* Falls back on a fixed request unless `text` is JSON in UTF-8, which the daemon guarantees. */
static struct json_object *read_request(struct part text)
{
    CLEANUP(json_object_putp) struct json_object *request = NULL;
    if (text.size && fuzz_passed(json_parse(text.bytes, text.size, &request, &error), &error)) {
        CLEANUP(freep) char *written = json_to_string(request, JSON_MINIMAL);
        if (fuzz_is_utf8(written, strlen(written)))
            return TAKE(request);
    }
    return json_literal("{\"messages\": [{\"role\": \"user\", \"content\": \"Hi \u00e9\"}]}");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct part input = {(const char *)data, size};
    fuzz_write("chat_template.jinja", fuzz_take(&input));
    CLEANUP(json_object_putp) struct json_object *request = read_request(fuzz_take(&input));
    fuzz_write("tokenizer_config.json", fuzz_take(&input));
    CLEANUP(chat_template_freep) struct chat_template *chat = NULL;
    if (!fuzz_passed(chat_template_load(fuzz_folder(), NULL, &chat, &error), &error))
        return 0;

    CLEANUP(chat_input_free) struct chat_input given = {0};
    int r =
        chat_input_parse(&given, json_get(request, "messages"), json_get(request, "tools"), &error);
    if (!fuzz_passed(r, &error))
        return 0;
    if (json_get(request, "think"))
        given.think = json_get_bool(request, "think", false) ? THINK_ON : THINK_OFF;
    CLEANUP(prompt_free) struct prompt prompt = {0};
    if (fuzz_passed(chat_template_render_with(chat, &given, &limits, &prompt, &error), &error)) {
        REQUIRE(prompt.text.size <= limits.max_text_bytes);
        REQUIRE(prompt.trusted.size == prompt.text.size);
        REQUIRE(fuzz_is_utf8(prompt.text.data, prompt.text.size));
    }
    return 0;
}
