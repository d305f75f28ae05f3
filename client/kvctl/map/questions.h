/* Map's input: cutting stdin into lines without waiting for it, and the request for each. */
#pragma once

#include "client/common/prompt.h"
#include "client/common/text_stream.h"
#include "client/kvctl/map/line.h"

struct questions {
    struct prompt instruction;
    struct json_object *keys;
    int64_t timeout_ms; /* which is not among the keys; 0 for none */
    bool end_with_nul, are_json;

    struct text_stream input; /* The caller reads it when it is ready. */
    struct buf partial;       /* the line so far, unless that */
    bool is_too_long;
    int64_t n_lines;
    bool are_over;
};

/* Reads the flags into a zeroed `out`, and returns an exit status. */
int questions_open(const struct cli *cli, struct questions *out);
void questions_close(struct questions *questions);

/*
 * The next line, which is over already if it is blank or unusable. NULL if stdin has to be read
 * first, or if `are_over`.
 */
struct line *questions_next(struct questions *questions);

kvc_request *questions_request(const struct questions *questions, const struct line *line);

/* A quick request with only what all lines share. If that is refused, every line would be. */
kvc_request *questions_trial(const struct questions *questions);
