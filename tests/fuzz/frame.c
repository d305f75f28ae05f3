/* Fuzzes requests: reads a frame's body with each operation's keys, then with all of them. */
#include "common/base/alloc.h"
#include "daemon/net/convert.h"
#include "daemon/ops/table.h"
#include "daemon/request/chat_params.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

/* A value that came from a frame must survive being written to a frame and read again. */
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

/* Every operation's keys, without the rules between keys. A repeated name is harmless. */
static const struct param *all_keys(void)
{
    static struct param *keys;
    if (keys)
        return keys;
    size_t n = 0, capacity = 0;
    for (const struct operation *const *op = operations; *op; op++) {
        for (const struct param *key = (*op)->keys; key && key->name; key++) {
            GROW(keys, capacity, n + 2);
            keys[n++] =
                (struct param){key->name, key->type, key->min, key->max, .choices = key->choices};
            keys[n] = (struct param){0};
        }
    }
    return keys;
}

static void use(const struct params *params)
{
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(freep) char *model = params_string(params, "model");
    params_tokens(params, "tokens", &tokens);
    for (size_t i = 0; i < tokens.n; i++)
        REQUIRE(tokens.ids[i] >= 0);
    REQUIRE(!model || (*model && fuzz_is_utf8(model, strlen(model))));
    REQUIRE(params_choice(params, "priority", 0) >= 0);
    REQUIRE(params_number(params, "temperature", 0) >= 0);
    REQUIRE(params_integer(params, "max_tokens", 1) - 1 < INT32_MAX);

    for (const struct param *key = params->keys; key->name; key++) {
        CLEANUP(json_object_putp) struct json_object *json = NULL;
        if (params->values[key - params->keys])
            fuzz_passed(params_json(params, NAMES(key->name), &json, &error), &error);
    }
    CLEANUP(json_object_putp) struct json_object *given = NULL;
    if (fuzz_passed(params_json(params, NAMES("messages", "tools"), &given, &error), &error)) {
        check_round_trip(json_get(given, "messages"));
        check_round_trip(json_get(given, "tools"));
    }
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    if (fuzz_passed(chat_params_read(params, &chat, &error), &error))
        check_round_trip(chat.tools);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t id;
    bool has_id = frame_salvage_id((const char *)data, size, &id);
    CLEANUP(frame_free) struct frame frame = {0};
    if (!fuzz_passed(frame_parse((const char *)data, size, &frame, &error), &error))
        return 0;

    /* frame_salvage_id must find the same id as msgpack-c's full parse. */
    const msgpack_object *parsed_id = frame_get(&frame.root, "id");
    REQUIRE(!has_id || (parsed_id && parsed_id->type == MSGPACK_OBJECT_POSITIVE_INTEGER &&
                        parsed_id->via.u64 == id));

    for (const struct operation *const *op = operations; *op; op++) {
        CLEANUP(params_free) struct params params = {0};
        fuzz_passed(
            params_read(&frame.root, (*op)->name, (*op)->keys, (*op)->check, &params, &error),
            &error);
    }
    CLEANUP(params_free) struct params params = {0};
    if (fuzz_passed(params_read(&frame.root, "fuzz", all_keys(), NULL, &params, &error), &error))
        use(&params);
    return 0;
}
