/*
 * Shell completion. The shells' scripts run `kvctl --complete WORD...` to complete the last word.
 * The request is dispatched like a normal command, so candidates come from that command's own
 * tables.
 *
 * Each candidate is printed as a line: the whole word, a tab and a description. If there is none
 * but a file name would fit, the output is the line "files", and the shell lists the files.
 *
 * A value's candidates follow from its metavar, the placeholder in --help: FILE, PATH, REF, the
 * NAME of a session or pin, or choices such as "on|off". Choices that end with ",..." form a list.
 */
#pragma once

#include "client/common/cli.h"

#define COMPLETE_FLAG "--complete"

void complete_command(const char *word, const struct command *command);
void complete_flag(const char *word, const struct flag *flag);

/* `cli` holds the earlier words. The value starts at byte `start` of `word`. */
void complete_value(const struct cli *cli, const struct flag *flag, const char *word, size_t start);
void complete_operand(const struct cli *cli, const char *word);
