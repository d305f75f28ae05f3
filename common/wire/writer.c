#include "common/wire/writer.h"

#include <errno.h>
#include <string.h>

#include "common/base/utf8.h"

enum { TAG_ARRAY32 = 0xdd, TAG_MAP32 = 0xdf };

static void fail(struct writer *writer, int code)
{
    if (writer->result >= 0)
        writer->result = -code;
}

static int append(void *context, const char *bytes, size_t size)
{
    struct writer *writer = context;
    if (size > FRAME_HEADER + FRAME_SIZE_MAX - writer->bytes.size)
        fail(writer, E2BIG);
    if (writer->result >= 0 && size > 0 && msgpack_sbuffer_write(&writer->bytes, bytes, size) < 0)
        fail(writer, ENOMEM);
    return 0;
}

#define PACKER(writer) (&(msgpack_packer){writer, append})

static void store_count(char *place, size_t count)
{
    for (int i = 0; i < 4; i++)
        place[i] = (char)(count >> (24 - 8 * i));
}

static void pack_text(struct writer *writer, const char *text, size_t size)
{
    if (utf8_valid_prefix(text, size) < size)
        fail(writer, EILSEQ);
    msgpack_pack_str(PACKER(writer), size);
    append(writer, text, size);
}

static void start_value(struct writer *writer, const char *key)
{
    struct writer_level *level = &writer->levels[writer->depth - 1];
    if (level->is_map != (key != NULL))
        fail(writer, EINVAL);
    else if (key)
        pack_text(writer, key, strlen(key));
    if (writer->result >= 0)
        store_count(writer->bytes.data + level->offset + 1, ++level->count);
}

/* Always the 32-bit form, whose count can be filled in later. */
static void open_level(struct writer *writer, bool is_map)
{
    if (writer->depth == FRAME_DEPTH_MAX) {
        fail(writer, ELOOP);
        return;
    }
    writer->levels[writer->depth++] = (struct writer_level){writer->bytes.size, 0, is_map};
    append(writer, (char[5]){(char)(is_map ? TAG_MAP32 : TAG_ARRAY32)}, 5);
}

void writer_init(struct writer *writer)
{
    writer->depth = writer->result = 0;
    msgpack_sbuffer_init(&writer->bytes);
    append(writer, (char[FRAME_HEADER]){0}, FRAME_HEADER);
    open_level(writer, true);
}

void writer_destroy(struct writer *writer)
{
    msgpack_sbuffer_destroy(&writer->bytes);
}

void writer_null(struct writer *writer, const char *key)
{
    start_value(writer, key);
    msgpack_pack_nil(PACKER(writer));
}

void writer_bool(struct writer *writer, const char *key, bool value)
{
    start_value(writer, key);
    (value ? msgpack_pack_true : msgpack_pack_false)(PACKER(writer));
}

void writer_int(struct writer *writer, const char *key, int64_t value)
{
    start_value(writer, key);
    msgpack_pack_int64(PACKER(writer), value);
}

void writer_unsigned(struct writer *writer, const char *key, uint64_t value)
{
    start_value(writer, key);
    msgpack_pack_uint64(PACKER(writer), value);
}

void writer_double(struct writer *writer, const char *key, double value)
{
    start_value(writer, key);
    msgpack_pack_double(PACKER(writer), value);
}

void writer_text(struct writer *writer, const char *key, const char *text, size_t size)
{
    start_value(writer, key);
    pack_text(writer, text, size);
}

void writer_string(struct writer *writer, const char *key, const char *text)
{
    writer_text(writer, key, text, strlen(text));
}

void writer_bytes(struct writer *writer, const char *key, const void *bytes, size_t size)
{
    start_value(writer, key);
    msgpack_pack_bin(PACKER(writer), size);
    append(writer, bytes, size);
}

void writer_ints(struct writer *writer, const char *key, const int32_t *values, size_t n)
{
    writer_open_array(writer, key);
    for (size_t i = 0; i < n; i++)
        writer_int(writer, NULL, values[i]);
    writer_close(writer);
}

void writer_open_map(struct writer *writer, const char *key)
{
    start_value(writer, key);
    open_level(writer, true);
}

void writer_open_array(struct writer *writer, const char *key)
{
    start_value(writer, key);
    open_level(writer, false);
}

void writer_close(struct writer *writer)
{
    if (writer->depth == 1)
        fail(writer, EINVAL);
    else
        writer->depth--;
}

int writer_finish(struct writer *writer, struct error *error)
{
    switch (writer->result ?: writer->depth > 1 ? -EINVAL : 0) {
    case 0:
        store_count(writer->bytes.data, writer->bytes.size - FRAME_HEADER);
        return 0;
    case -E2BIG:
        return error_set(error, E2BIG, "the message is over the limit of %d bytes", FRAME_SIZE_MAX);
    case -ELOOP:
        return error_set(error, ELOOP, "the message nests deeper than %d", FRAME_DEPTH_MAX);
    case -EILSEQ:
        return error_set(error, EILSEQ, "the message has a string that is not UTF-8");
    case -EINVAL:
        return error_set(error, EINVAL,
                         "the message is malformed: values need a key in a map and none in an "
                         "array, and each map and array needs one end");
    default:
        return error_set(error, ENOMEM, "out of memory for a message");
    }
}
