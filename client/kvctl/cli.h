/* A command's flags, from a table that also makes its help. */
#pragma once

#include "client/kvctl/output.h"

enum { CLI_FLAGS_MAX = 48, CLI_CONTINUE = -1 };

struct flag {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* or NULL */
    const char *help;
};

struct usage {
    const char *command, *operands, *summary;
    const struct flag *flags;
    size_t n_flags;
};

/* What was given. Every command takes --socket and --json. */
struct cli {
    const struct usage *usage;
    const char *socket;
    bool json;
    struct given {
        size_t flag; /* its index in the table */
        const char *value;
    } * given;
    size_t n_given;
    char **operands;
    int n_operands;
};

/* Returns CLI_CONTINUE, or an exit status after a mistake or the help. */
int cli_parse(const struct usage *usage, int argc, char **argv, struct cli *out);
void cli_free(struct cli *cli);

/* The flag's last value, "" if it takes none, or NULL if it was not given. */
const char *cli_value(const struct cli *cli, size_t flag);

/* Reports a bad value of the flag, and returns EXIT_USAGE. */
int cli_refuse(const struct cli *cli, size_t flag, const char *cause);
