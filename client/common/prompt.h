/* Making a prompt from the flags of settings.h, files, stdin and arguments. */
#pragma once

#include "client/common/settings.h"

/* Parts are set apart by one blank line. */
void prompt_add_part(struct buf *prompt, const struct buf *part);

/* A request's `keep`, for a text that ends with this part. The caller owns it. */
struct json_object *prompt_keep_last_part(const struct buf *part);

/* These return exit statuses. They add one file as a part; and each that -f names. */
int prompt_add_file(const struct cli *cli, const char *path, struct buf *prompt);
int prompt_add_files(const struct cli *cli, struct buf *prompt);

/* The first flag that names stdin as its file, or N_FLAGS. */
size_t prompt_stdin_flag(const struct cli *cli);

/*
 * A prefix is how prompts start that have more parts to come. It may be a system message alone. An
 * instruction is that too, but it may be empty, and it leaves stdin unread.
 */
enum prompt_kind { PROMPT_WHOLE, PROMPT_PREFIX, PROMPT_INSTRUCTION };

struct prompt {
    bool is_raw;
    struct buf system;
    struct json_object *earlier, *tools; /* or NULL */
    struct buf text;
    size_t cut_start, cut_end; /* the part of `text` that --truncate may cut */
    struct json_object *keep;  /* under --truncate, the strings of the request's `keep` */
};

/* Reads it all into a zeroed `out`, and returns an exit status. */
int prompt_read(const struct cli *cli, enum prompt_kind kind, struct prompt *out);
void prompt_free(struct prompt *prompt);

/*
 * Adds `prompt`, or `messages` and `tools`, with `text` in place of the prompt's own. The messages
 * of `later`, which may be NULL, come just before that.
 */
void prompt_write(const struct prompt *prompt, struct json_object *later, const struct buf *text,
                  kvc_request *request);

/* Reads it and writes it. */
int prompt_add_to_request(const struct cli *cli, enum prompt_kind kind, kvc_request *request);
