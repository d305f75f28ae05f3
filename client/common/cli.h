/* Command-line parsing. One table of flags drives parsing, --help and shell completion. */
#pragma once

#include "client/common/output.h"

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
    uint64_t omitted; /* a FLAG() bit for each flag of a shared table that this command lacks */
    int max_operands; /* 0 for any number */
    bool has_no_socket;
    bool reads_text; /* from stdin or files, and so takes --encoding */
};

#define FLAG(index) (UINT64_C(1) << (index))

/* `main` gets argv from the command's name on, and returns the exit status. */
struct command {
    const char *name, *summary;
    int (*main)(int argc, char **argv);
};

/* Runs the command that argv names. `program` is "kvctl", "kvctl session" and so on. */
int cli_dispatch(const char *program, const struct command *commands, size_t n_commands, int argc,
                 char **argv);

/* A parsed command line. Its strings point into argv. Every command takes --json. */
struct cli {
    const struct usage *usage;
    const char *socket, *encoding; /* or NULL */
    bool json;
    struct given {
        size_t flag; /* its index in the table */
        const char *value;
    } * given;
    size_t n_given;
    char **operands;
    int n_operands;
};

/* Whether argv is a shell completion request (complete.h), which cli_parse then answers. */
bool cli_is_completing(int argc, char **argv);

/* Returns CLI_CONTINUE, or an exit status after a usage error, --help or completion. */
int cli_parse(const struct usage *usage, int argc, char **argv, struct cli *out);
void cli_free(struct cli *cli);

/* The flag's last value, "" if it takes none, or NULL if it was not given. */
const char *cli_value(const struct cli *cli, size_t flag);

/* Reads the flag's value, if it was given. Returns an exit status. */
int cli_integer(const struct cli *cli, size_t flag, int64_t min, int64_t max, int64_t *out);

/* Reports that the operand `name` is missing, and returns EXIT_USAGE. */
int cli_require(const struct cli *cli, const char *name);

/* Reports a bad value of the flag, and returns EXIT_USAGE. */
int cli_refuse(const struct cli *cli, size_t flag, const char *cause);
