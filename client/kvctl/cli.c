#include "client/kvctl/cli.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "base/alloc.h"

enum { SOCKET, JSON, HELP, LONG_ONLY = 256 };

static const struct flag common[] = {
    [SOCKET] = {"socket", 0, "PATH", "the daemon's socket"},
    [JSON] = {"json", 0, NULL, "print the result as JSON"},
    [HELP] = {"help", 'h', NULL, "print this"},
};

/* The command's own flags, and then the common ones. */
static const struct flag *flag_at(const struct usage *usage, size_t index)
{
    if (index < usage->n_flags)
        return &usage->flags[index];
    return index - usage->n_flags < ARRAY_SIZE(common) ? &common[index - usage->n_flags] : NULL;
}

static int print_help(const struct usage *usage)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "usage: kvctl %s [OPTION]... %s\n\n%s\n\n", usage->command,
               usage->operands ?: "", usage->summary);
    const struct flag *flag;
    for (size_t i = 0; (flag = flag_at(usage, i)); i++)
        buf_printf(&text, "  %c%c%c --%s %-*s %s\n", flag->letter ? '-' : ' ', flag->letter ?: ' ',
                   flag->letter ? ',' : ' ', flag->name, (int)(20 - strlen(flag->name)),
                   flag->argument ?: "", flag->help);
    return output_buf(&text);
}

static int refuse_word(const struct usage *usage, int found, const char *word)
{
    if (found == '?' && usage->operands && optopt > 0 && optopt < LONG_ONLY && !isalpha(optopt))
        return output_fail(EXIT_USAGE, "put -- before an argument that starts with -");
    char letter[] = {'-', (char)optopt, '\0'};
    return output_fail(EXIT_USAGE, "%s %s; see kvctl %s --help",
                       strncmp(word, "--", 2) == 0 || !optopt ? word : letter,
                       found == ':' ? "needs a value" : "is not an option", usage->command);
}

int cli_parse(const struct usage *usage, int argc, char **argv, struct cli *out)
{
    *out = (struct cli){.usage = usage};
    assert(usage->n_flags + ARRAY_SIZE(common) < CLI_FLAGS_MAX);
    struct option table[CLI_FLAGS_MAX] = {0};
    char letters[2 * CLI_FLAGS_MAX] = ":", *end = letters + 1;
    const struct flag *flag;
    for (size_t i = 0; (flag = flag_at(usage, i)); i++) {
        table[i] = (struct option){flag->name, flag->argument != NULL, NULL,
                                   flag->letter ?: LONG_ONLY + (int)i};
        if (flag->letter)
            *end++ = flag->letter;
        if (flag->letter && flag->argument)
            *end++ = ':';
    }

    size_t capacity = 0;
    for (int found; (found = getopt_long(argc, argv, letters, table, NULL)) >= 0;) {
        size_t index = 0;
        while (table[index].name && table[index].val != found)
            index++;
        if (!table[index].name)
            return refuse_word(usage, found, argv[optind - 1]);
        GROW(out->given, capacity, out->n_given + 1);
        out->given[out->n_given++] = (struct given){index, table[index].has_arg ? optarg : ""};
    }
    if (cli_value(out, usage->n_flags + HELP))
        return print_help(usage);
    out->socket = cli_value(out, usage->n_flags + SOCKET);
    out->json = cli_value(out, usage->n_flags + JSON);
    out->operands = argv + optind;
    out->n_operands = argc - optind;
    if (out->n_operands && !usage->operands)
        return output_fail(EXIT_USAGE, "%s takes no argument such as '%s'; see kvctl %s --help",
                           usage->command, argv[optind], usage->command);
    return CLI_CONTINUE;
}

void cli_free(struct cli *cli)
{
    free(cli->given);
}

const char *cli_value(const struct cli *cli, size_t flag)
{
    for (size_t i = cli->n_given; i > 0; i--)
        if (cli->given[i - 1].flag == flag)
            return cli->given[i - 1].value;
    return NULL;
}

int cli_refuse(const struct cli *cli, size_t flag, const char *cause)
{
    return output_fail(EXIT_USAGE, "--%s: %s", cli->usage->flags[flag].name, cause);
}
