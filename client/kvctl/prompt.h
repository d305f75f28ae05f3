/* Making a prompt from the flags of settings.h, files, stdin and arguments. */
#pragma once

#include "client/kvctl/settings.h"

/* Parts are set apart by one blank line. */
void prompt_add_part(struct buf *prompt, const struct buf *part);

/* These return exit statuses. They add one file as a part; and each that -f names. */
int prompt_add_file(const struct cli *cli, const char *path, struct buf *prompt);
int prompt_add_files(const struct cli *cli, struct buf *prompt);

/* A prefix is how prompts start that have more parts to come. It may be a system message alone. */
enum prompt_kind { PROMPT_WHOLE, PROMPT_PREFIX };

/* Reads it all, and adds `prompt`, or `messages` and `tools`. */
int prompt_add_to_request(const struct cli *cli, enum prompt_kind kind, kvc_request *request);
