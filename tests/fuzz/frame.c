/* The body of a frame, read as a request that may have any key. */
#include "daemon/net/convert.h"
#include "daemon/request/params.h"
#include "tests/fuzz/fuzz.h"

#define ALL_PARAMS ((UINT64_C(1) << N_PARAMS) - 1)

static struct error error;

/* What came in a frame goes back into one unchanged. */
static void check_round_trip(struct json_object *value)
{
    CLEANUP(writer_destroy) struct writer writer;
    writer_init(&writer);
    convert_from_json(&writer, "value", value);
    REQUIRE(writer_finish(&writer, &error) >= 0);

    CLEANUP(frame_free) struct frame frame = {0};
    CLEANUP(json_object_putp) struct json_object *again = NULL;
    size_t size = frame_size((const unsigned char *)writer.bytes.data);
    REQUIRE(size + FRAME_HEADER == writer.bytes.size);
    REQUIRE(frame_parse(writer.bytes.data + FRAME_HEADER, size, &frame, &error) >= 0);
    REQUIRE(convert_to_json(frame_get(&frame.root, "value"), &again, &(int){0}, &error) >= 0);
    REQUIRE(json_object_equal(value, again));
}

static void use(const struct params *params)
{
    CLEANUP(stops_free) struct stops stops = {0};
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(freep) char *model = params_string(params, PARAM_MODEL);
    params_stops(params, &stops);
    params_tokens(params, &tokens);
    for (size_t i = 0; i < tokens.n; i++)
        REQUIRE(tokens.ids[i] >= 0);
    REQUIRE(!model || (*model && fuzz_is_utf8(model, strlen(model))));
    REQUIRE(params_choice(params, PARAM_PRIORITY, 0) >= 0);
    REQUIRE(params_number(params, PARAM_TEMPERATURE, 0) >= 0);
    REQUIRE(params_natural(params, PARAM_MAX_TOKENS, 1) - 1 < INT32_MAX);

    CLEANUP(json_object_putp) struct json_object *all = NULL;
    if (fuzz_passed(params_json(params, ALL_PARAMS, &all, &error), &error)) {
        check_round_trip(json_get(all, "messages"));
        check_round_trip(json_get(all, "tools"));
    }
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    if (fuzz_passed(params_chat(params, &chat, &error), &error))
        check_round_trip(chat.tools);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t id;
    bool has_id = frame_salvage_id((const char *)data, size, &id);
    CLEANUP(frame_free) struct frame frame = {0};
    if (!fuzz_passed(frame_parse((const char *)data, size, &frame, &error), &error))
        return 0;

    /* Our walk and msgpack-c's agree. */
    const msgpack_object *parsed_id = frame_get(&frame.root, "id");
    REQUIRE(!has_id || (parsed_id && parsed_id->type == MSGPACK_OBJECT_POSITIVE_INTEGER &&
                        parsed_id->via.u64 == id));

    const uint64_t choices[] = {0, PARAM_BIT(MESSAGES) | PARAM_BIT(PROMPT) | PARAM_BIT(TOKENS)};
    for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
        struct params params;
        int r = params_read(&frame.root, "fuzz", ALL_PARAMS, choices[i], &params, &error);
        if (fuzz_passed(r, &error) && i == 0)
            use(&params);
    }
    return 0;
}
