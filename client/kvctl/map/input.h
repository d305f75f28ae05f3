/* The input of `kvctl map`: splits stdin into lines without blocking, and builds their requests. */
#pragma once

#include "client/common/prompt.h"
#include "client/common/text_stream.h"
#include "client/kvctl/map/line.h"

struct map_input {
    struct prompt instruction;
    struct json_object *keys;
    int64_t timeout_ms; /* enforced by the window, so not in `keys`; 0 for none */
    bool end_with_nul, is_jsonl;

    struct text_stream stream; /* The caller calls text_stream_read when stdin is readable. */
    struct buf partial;        /* the incomplete line, discarded once is_too_long */
    bool is_too_long;
    int64_t n_lines;
    bool is_exhausted;
};

/* Reads the flags into a zeroed `out`, and returns an exit status. */
int map_input_open(const struct cli *cli, struct map_input *out);
void map_input_close(struct map_input *input);

/*
 * Returns the next line, already finished if it is blank or invalid. Returns NULL if more of stdin
 * must be read first, or if `is_exhausted`.
 */
struct line *map_input_next(struct map_input *input);

kvc_request *map_input_request(const struct map_input *input, const struct line *line);

/* A one-token request with only what all lines share. If it is rejected, every line would be. */
kvc_request *map_input_probe(const struct map_input *input);
