/*
 * Reads whole files and arguments as UTF-8 (text_stream.h). The int functions return exit statuses.
 * A path of "-" is stdin.
 */
#pragma once

#include "client/common/cli.h"
#include "client/common/json.h"

/* The daemon's limit on a prompt. */
enum { INPUT_TEXT_MAX = 16 << 20 };

/* The path, or "stdin", for messages. */
const char *input_name(const char *path);

/* Refuses more than INPUT_TEXT_MAX. */
int input_read(const struct cli *cli, const char *path, struct buf *out);

/* Arguments must be UTF-8: --encoding applies only to files and stdin. */
int input_from_argument(const char *name, const char *text, struct buf *out);

/* Gives a JSON file both as text and parsed. */
int input_read_json(const struct cli *cli, const char *path, struct buf *text,
                    struct json_object **out);

/*
 * Reads the files of --messages and --tools, either of which may be NULL. Each holds a JSON array,
 * or a saved request that has one.
 */
int input_read_chat(const struct cli *cli, const char *messages_path, const char *tools_path,
                    struct json_object **messages, struct json_object **tools);
