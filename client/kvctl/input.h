/*
 * Reading what users give, as they really save it (base/encoding.h). Bytes that are not UTF-8 get
 * one warning. All of these return exit statuses, and a path of "-" is stdin.
 */
#pragma once

#include "client/kvctl/json.h"

/* What the daemon takes as a prompt. */
enum { INPUT_TEXT_MAX = 16 << 20 };

/* The path, or "stdin", for messages. */
const char *input_name(const char *path);

/* The warning about a byte that is not UTF-8. */
void input_warn(const char *name, size_t offset);

int input_read(const char *path, struct buf *out);
void input_from_argument(const char *name, const char *text, struct buf *out);

/* Gives a JSON file both as text and parsed. */
int input_read_json(const char *path, struct buf *text, struct json_object **out);

/*
 * Reads the files of --messages and --tools, either of which may be NULL. Each holds a JSON array,
 * or a saved request that has one.
 */
int input_read_chat(const char *messages_path, const char *tools_path,
                    struct json_object **messages, struct json_object **tools);
