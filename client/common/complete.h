/*
 * `kvctl --complete WORD...`, which the shells' scripts ask what the last word may become. The
 * request travels to the command that the words name, so the answer comes from its own tables.
 *
 * Each candidate is a line: the whole word, a tab and a description. Where there is none but a file
 * would do, the answer is the line "files", since the shells know best how to list those.
 *
 * A value's candidates follow from how the help spells it: FILE, PATH, REF, a NAME of a session or
 * a pin, or choices such as "on|off". Those that end with ",..." make a list.
 */
#pragma once

#include "client/common/cli.h"

#define COMPLETE_FLAG "--complete"

void complete_command(const char *word, const struct command *command);
void complete_flag(const char *word, const struct flag *flag);

/* `cli` has the words before this one. The value is what follows the first `start` bytes. */
void complete_value(const struct cli *cli, const struct flag *flag, const char *word, size_t start);
void complete_operand(const struct cli *cli, const char *word);
