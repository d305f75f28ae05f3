/*
 * msgpack-c allocates for whatever counts a message declares, and does not validate strings. So
 * each frame is first validated here, in one pass that allocates nothing.
 */
#include "common/wire/frame.h"

#include <errno.h>
#include <string.h>

#include "common/base/utf8.h"

struct cursor {
    const unsigned char *at, *end;
};

/* The header of one msgpack value. A container's members follow it. */
struct item {
    enum kind { UNUSED, OTHER, NATURAL, TEXT, BYTES, ARRAY, MAP } kind;
    uint64_t number; /* the value, the size or the count */
    const char *text;
};

/* Tags from 0xc0 to 0xdf, with the size of the number that follows. Extensions are left UNUSED. */
static const struct {
    enum kind kind;
    int size;
} tags[32] = {
    [0x00] = {OTHER, 0},   [0x02] = {OTHER, 0},   [0x03] = {OTHER, 0},   [0x04] = {BYTES, 1},
    [0x05] = {BYTES, 2},   [0x06] = {BYTES, 4},   [0x0a] = {OTHER, 4},   [0x0b] = {OTHER, 8},
    [0x0c] = {NATURAL, 1}, [0x0d] = {NATURAL, 2}, [0x0e] = {NATURAL, 4}, [0x0f] = {NATURAL, 8},
    [0x10] = {OTHER, 1},   [0x11] = {OTHER, 2},   [0x12] = {OTHER, 4},   [0x13] = {OTHER, 8},
    [0x19] = {TEXT, 1},    [0x1a] = {TEXT, 2},    [0x1b] = {TEXT, 4},    [0x1c] = {ARRAY, 2},
    [0x1d] = {ARRAY, 4},   [0x1e] = {MAP, 2},     [0x1f] = {MAP, 4},
};

/* False if the bytes run out, or the tag is not one that the protocol uses. */
static bool read_item(struct cursor *cursor, struct item *item)
{
    if (cursor->at == cursor->end)
        return false;
    unsigned tag = *cursor->at++;
    if (tag < 0x80)
        *item = (struct item){.kind = NATURAL, .number = tag};
    else if (tag < 0xa0)
        *item = (struct item){.kind = tag < 0x90 ? MAP : ARRAY, .number = tag & 0x0f};
    else if (tag < 0xc0)
        *item = (struct item){.kind = TEXT, .number = tag & 0x1f};
    else
        *item = (struct item){.kind = tag < 0xe0 ? tags[tag - 0xc0].kind : OTHER};

    for (int n = tag >> 5 == 6 ? tags[tag - 0xc0].size : 0; n > 0; n--) {
        if (cursor->at == cursor->end)
            return false;
        item->number = item->number << 8 | *cursor->at++;
    }
    if (item->kind == TEXT || item->kind == BYTES) {
        if (item->number > (uint64_t)(cursor->end - cursor->at))
            return false;
        item->text = (const char *)cursor->at;
        cursor->at += item->number;
    }
    return item->kind != UNUSED;
}

static uint64_t n_members(const struct item *item)
{
    return item->kind == MAP ? 2 * item->number : item->kind == ARRAY ? item->number : 0;
}

static int check_value(struct cursor *cursor, int depth, bool is_key, uint64_t *n_values,
                       struct error *error)
{
    struct item item;
    if (!read_item(cursor, &item))
        return error_set(error, EBADMSG, "the frame is not whole msgpack without extension types");
    if (depth == 0 && item.kind != MAP)
        return error_set(error, EBADMSG, "the frame is not a msgpack map");
    if (is_key && item.kind != TEXT)
        return error_set(error, EBADMSG, "a map in the frame has a key that is not a string");
    size_t n_valid = item.kind == TEXT ? utf8_valid_prefix(item.text, item.number) : item.number;
    if (n_valid < item.number)
        return error_set(error, EILSEQ, "a string in the frame is not UTF-8, from its byte %zu",
                         n_valid);
    if (item.kind >= ARRAY && depth == FRAME_DEPTH_MAX)
        return error_set(error, EBADMSG, "the frame nests deeper than %d", FRAME_DEPTH_MAX);
    if ((*n_values += n_members(&item)) > FRAME_VALUES_MAX)
        return error_set(error, E2BIG, "the frame declares more than %d values", FRAME_VALUES_MAX);

    int r = 0;
    for (uint64_t i = 0; r >= 0 && i < n_members(&item); i++)
        r = check_value(cursor, depth + 1, item.kind == MAP && i % 2 == 0, n_values, error);
    return r;
}

int frame_parse(const char *bytes, size_t size, struct frame *out, struct error *error)
{
    *out = (struct frame){0};
    struct cursor cursor = {(const unsigned char *)bytes, (const unsigned char *)bytes + size};
    uint64_t n_values = 0;
    int r = check_value(&cursor, 0, false, &n_values, error);
    if (r < 0)
        return r;
    if (cursor.at != cursor.end)
        return error_set(error, EBADMSG, "bytes follow the frame's map");

    size_t offset = 0;
    out->n_values = n_values;
    out->zone = msgpack_zone_new(1024);
    if (out->zone &&
        msgpack_unpack(bytes, size, &offset, out->zone, &out->root) == MSGPACK_UNPACK_SUCCESS)
        return 0;
    frame_free(out);
    return error_set(error, ENOMEM, "out of memory for a frame");
}

void frame_free(struct frame *frame)
{
    msgpack_zone_free(frame->zone);
    *frame = (struct frame){0};
}

bool frame_salvage_id(const char *bytes, size_t size, uint64_t *id)
{
    struct cursor cursor = {(const unsigned char *)bytes, (const unsigned char *)bytes + size};
    struct item map, key, value;
    if (!read_item(&cursor, &map) || map.kind != MAP)
        return false;
    while (map.number-- > 0 && read_item(&cursor, &key) && key.kind == TEXT &&
           read_item(&cursor, &value)) {
        if (key.number == 2 && memcmp(key.text, "id", 2) == 0) {
            *id = value.number;
            return value.kind == NATURAL;
        }
        for (uint64_t left = n_members(&value); left > 0; left += n_members(&value) - 1)
            if (!read_item(&cursor, &value))
                return false;
    }
    return false;
}

bool frame_is_string(const msgpack_object *value, const char *text)
{
    return value && value->type == MSGPACK_OBJECT_STR && value->via.str.size == strlen(text) &&
           (!*text || memcmp(value->via.str.ptr, text, value->via.str.size) == 0);
}

const msgpack_object *frame_get(const msgpack_object *map, const char *key)
{
    for (uint32_t i = 0; map && map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++)
        if (frame_is_string(&map->via.map.ptr[i].key, key))
            return &map->via.map.ptr[i].val;
    return NULL;
}
