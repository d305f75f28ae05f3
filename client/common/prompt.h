/* Making a prompt from the flags of settings.h, files, stdin and arguments. */
#pragma once

#include "client/common/settings.h"

/* Appends a part, separated from earlier text by one blank line. */
void prompt_add_part(struct buf *prompt, const struct buf *part);

/* A `keep` array that protects this last part from truncation. The caller owns it. */
struct json_object *prompt_keep_last_part(const struct buf *part);

/* These append one file, or every -f file, as parts. They return exit statuses. */
int prompt_add_file(const struct cli *cli, const char *path, struct buf *prompt);
int prompt_add_files(const struct cli *cli, struct buf *prompt);

/* The first flag whose file is "-", or N_FLAGS. */
size_t prompt_stdin_flag(const struct cli *cli);

/*
 * PROMPT_PREFIX, for `cache pin`, is the start of later prompts, and may be just a system message.
 * PROMPT_INSTRUCTION, for `map`, is a prefix that may be empty and does not read stdin.
 */
enum prompt_kind { PROMPT_WHOLE, PROMPT_PREFIX, PROMPT_INSTRUCTION };

struct prompt {
    bool is_raw;
    struct buf system;
    struct json_object *earlier, *tools; /* from --messages and --tools, or NULL */
    struct buf text;
    size_t cut_start, cut_end; /* the part of `text` that --truncate may cut */
    struct json_object *keep;  /* under --truncate, the strings of the request's `keep` */
};

/* Reads the prompt into a zeroed `out`, and returns an exit status. */
int prompt_read(const struct cli *cli, enum prompt_kind kind, struct prompt *out);
void prompt_free(struct prompt *prompt);

/*
 * Adds `prompt`, or `messages` and `tools`, to the request, using `text` instead of prompt->text.
 * The messages in `later`, which may be NULL, go just before `text`.
 */
void prompt_write(const struct prompt *prompt, struct json_object *later, const struct buf *text,
                  kvc_request *request);

/* prompt_read followed by prompt_write. */
int prompt_add_to_request(const struct cli *cli, enum prompt_kind kind, kvc_request *request);
