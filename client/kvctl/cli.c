#include "client/kvctl/cli.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"

enum { SOCKET, JSON, HELP, LONG_ONLY = 256, HELP_COLUMN = 30 };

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

static bool is_omitted(const struct usage *usage, size_t index)
{
    return index < usage->n_flags && usage->omitted & FLAG(index);
}

static int value_for_getopt(const struct usage *usage, size_t index)
{
    return flag_at(usage, index)->letter ?: LONG_ONLY + (int)index;
}

static void describe_flag(struct buf *out, const struct flag *flag)
{
    size_t start = out->size;
    buf_printf(out, "  %c%c%c --%s %s", flag->letter ? '-' : ' ', flag->letter ?: ' ',
               flag->letter ? ',' : ' ', flag->name, flag->argument ?: "");
    int room = HELP_COLUMN - (int)(out->size - start);
    buf_printf(out, "%s%*s%s\n", room > 0 ? "" : "\n", room > 0 ? room : HELP_COLUMN, "",
               flag->help);
}

static int print_help(const struct usage *usage)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "usage: kvctl %s [OPTION]... %s\n\n%s\n\n", usage->command,
               usage->operands ?: "", usage->summary);
    const struct flag *flag;
    for (size_t i = 0; (flag = flag_at(usage, i)); i++)
        if (!is_omitted(usage, i))
            describe_flag(&text, flag);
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
    for (size_t i = 0, n = 0; (flag = flag_at(usage, i)); i++) {
        if (is_omitted(usage, i))
            continue;
        table[n++] =
            (struct option){flag->name, flag->argument != NULL, NULL, value_for_getopt(usage, i)};
        if (flag->letter)
            *end++ = flag->letter;
        if (flag->letter && flag->argument)
            *end++ = ':';
    }

    size_t capacity = 0;
    for (int found; (found = getopt_long(argc, argv, letters, table, NULL)) >= 0;) {
        size_t index = 0;
        while ((flag = flag_at(usage, index)) && value_for_getopt(usage, index) != found)
            index++;
        if (!flag)
            return refuse_word(usage, found, argv[optind - 1]);
        GROW(out->given, capacity, out->n_given + 1);
        out->given[out->n_given++] = (struct given){index, flag->argument ? optarg : ""};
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
    if (usage->max_operands && out->n_operands > usage->max_operands)
        return output_fail(EXIT_USAGE, "'%s' is one argument too many; see kvctl %s --help",
                           out->operands[usage->max_operands], usage->command);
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

int cli_integer(const struct cli *cli, size_t flag, int64_t min, int64_t max, int64_t *out)
{
    struct error error;
    const char *text = cli_value(cli, flag);
    if (text && units_parse_integer(text, min, max, out, &error) < 0)
        return cli_refuse(cli, flag, error.message);
    return 0;
}

int cli_require(const struct cli *cli, const char *name)
{
    return output_fail(EXIT_USAGE, "%s is needed; see kvctl %s --help", name, cli->usage->command);
}

int cli_refuse(const struct cli *cli, size_t flag, const char *cause)
{
    return output_fail(EXIT_USAGE, "--%s: %s", cli->usage->flags[flag].name, cause);
}

static int print_commands(const char *program, const struct command *commands, size_t n_commands)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "usage: %s COMMAND [OPTION]...\n\n", program);
    for (size_t i = 0; i < n_commands; i++)
        buf_printf(&text, "  %-11s %s\n", commands[i].name, commands[i].summary);
    buf_printf(&text, "\nSee %s COMMAND --help, and kvctl(1).\n", program);
    return output_buf(&text);
}

int cli_dispatch(const char *program, const struct command *commands, size_t n_commands, int argc,
                 char **argv)
{
    /* --socket may come before the command too. With the name in front, the two are alike. */
    int at = 1;
    while (at < argc && strncmp(argv[at], "--socket", strlen("--socket")) == 0)
        at += strchr(argv[at], '=') ? 1 : 2;
    if (at >= argc)
        return output_fail(EXIT_USAGE, "a command is needed; see %s --help", program);
    char *name = argv[at];
    memmove(argv + 2, argv + 1, (at - 1) * sizeof *argv);
    argv[1] = name;

    static char help[] = "--help";
    if (strcmp(name, "help") == 0 && argc > 2) {
        memmove(argv + 1, argv + 2, (argc - 2) * sizeof *argv);
        argv[argc - 1] = help;
        name = argv[1];
    }
    if (strcmp(name, help) == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return print_commands(program, commands, n_commands);
    if (strcmp(name, "--version") == 0)
        return output_string("kvctl " PACKAGE_VERSION "\n");
    for (size_t i = 0; i < n_commands; i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].main(argc - 1, argv + 1);
    if (*name == '-')
        return output_fail(EXIT_USAGE, "the command comes before options such as %s", name);
    return output_fail(EXIT_USAGE, "there is no command '%s'; see %s --help", name, program);
}
