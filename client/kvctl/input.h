/*
 * Reading what users give, as they really save it (base/encoding.h). Bytes that are not UTF-8 get
 * one warning. All of these return exit statuses, and a path of "-" is stdin.
 */
#pragma once

#include "client/kvctl/json.h"

int input_read(const char *path, struct buf *out);
void input_from_argument(const char *name, const char *text, struct buf *out);

/* A JSON array, alone or as the member `key` of an object, as in a saved request. */
int input_read_array(const char *path, const char *key, struct json_object **out);

/* Reads --think's value into the request. */
int input_add_think(kvc_request *request, const char *value);

/* Adds `tools` from a file, if one is given. */
int input_add_tools(kvc_request *request, const char *path);
