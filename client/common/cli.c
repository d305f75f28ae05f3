#include "client/common/cli.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "client/common/complete.h"
#include "client/common/decoder.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

enum { ENCODING, SOCKET, JSON, HELP, LONG_ONLY = 256, HELP_COLUMN = 30 };

static const struct flag common[] = {
    [ENCODING] = {"encoding", 0, "NAME", "the character set of stdin and files (UTF-8)"},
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
    if (index < usage->n_flags)
        return usage->omitted & FLAG(index);
    index -= usage->n_flags;
    return index == SOCKET ? usage->has_no_socket : index == ENCODING && !usage->reads_text;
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

/* Whether `word` is --NAME or --NAME=VALUE, with only the start of the flag's name. */
static bool abbreviates(const char *word, const struct flag *flag)
{
    if (strncmp(word, "--", 2) != 0)
        return false;
    size_t size = strcspn(word + 2, "=");
    return size > 0 && size < strlen(flag->name) && strncmp(word + 2, flag->name, size) == 0;
}

static int refuse_flag(const struct usage *usage, int found, const char *word)
{
    if (found == '?' && usage->operands && optopt > 0 && optopt < LONG_ONLY && !isalpha(optopt))
        return output_fail(EXIT_USAGE, "put -- before an argument that starts with -");

    CLEANUP(buf_free) struct buf names = {0};
    const struct flag *flag;
    for (size_t i = 0; found == '?' && (flag = flag_at(usage, i)); i++)
        if (!is_omitted(usage, i) && abbreviates(word, flag))
            buf_printf(&names, "%s--%s", names.size ? " or " : "", flag->name);
    if (names.size)
        return output_fail(EXIT_USAGE, "%.*s is not an option; write %s in full",
                           (int)strcspn(word, "="), word, names.data);

    char letter[] = {'-', (char)optopt, '\0'};
    return output_fail(EXIT_USAGE, "%s %s; see kvctl %s --help",
                       strncmp(word, "--", 2) == 0 || !optopt ? word : letter,
                       found == ':' ? "needs a value" : "is not an option", usage->command);
}

static size_t index_of(const struct usage *usage, int value)
{
    size_t index = 0;
    while (flag_at(usage, index) && value_for_getopt(usage, index) != value)
        index++;
    return index;
}

/*
 * getopt_long, but an abbreviation is an unknown flag: a prefix that is unique today would become
 * ambiguous, and break scripts, when a flag is added. After '?' or ':', argv[optind - 1] is the
 * word at fault.
 */
static int next_flag(const struct usage *usage, int argc, char **argv, const char *letters,
                     const struct option *table)
{
    int long_index = -1, found = getopt_long(argc, argv, letters, table, &long_index);
    if (long_index < 0 && found != ':')
        return found;
    int at = optind - 1 - (long_index >= 0 && optarg == argv[optind - 1]);
    if (!abbreviates(argv[at], flag_at(usage, index_of(usage, found == ':' ? optopt : found))))
        return found;
    optind = at + 1;
    optopt = 0;
    return '?';
}

/* Returns 0, '?' for an unknown flag, or ':' for a flag that lacks its value. */
static int parse_flags(int argc, char **argv, struct cli *out)
{
    const struct usage *usage = out->usage;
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
    int found;
    while ((found = next_flag(usage, argc, argv, letters, table)) >= 0) {
        size_t index = index_of(usage, found);
        if (!(flag = flag_at(usage, index)))
            break;
        GROW(out->given, capacity, out->n_given + 1);
        out->given[out->n_given++] = (struct given){index, flag->argument ? optarg : ""};
    }
    out->socket = cli_value(out, usage->n_flags + SOCKET);
    out->encoding = cli_value(out, usage->n_flags + ENCODING);
    out->json = cli_value(out, usage->n_flags + JSON);
    out->operands = argv + optind;
    out->n_operands = argc - optind;
    return MAX(found, 0);
}

bool cli_is_completing(int argc, char **argv)
{
    return argc > 2 && strcmp(argv[1], COMPLETE_FLAG) == 0;
}

/* Completes the last word. Parsing the earlier words shows whether it is a flag's value. */
static void complete_word(int argc, char **argv, struct cli *cli)
{
    const char *word = argv[argc - 1], *equals = strchr(word, '=');
    bool may_be_flag = *word == '-';
    for (int i = 1; i < argc - 1; i++)
        may_be_flag &= strcmp(argv[i], "--") != 0;
    const struct flag *flag;
    if (parse_flags(argc - 1, argv, cli) == ':') {
        complete_value(cli, flag_at(cli->usage, index_of(cli->usage, optopt)), word, 0);
        return;
    }
    if (!may_be_flag)
        complete_operand(cli, word);
    for (size_t i = 0; may_be_flag && (flag = flag_at(cli->usage, i)); i++) {
        CLEANUP(freep) char *start = xasprintf("--%s=", flag->name);
        if (is_omitted(cli->usage, i))
            continue;
        if (!equals)
            complete_flag(word, flag);
        else if (flag->argument && strncmp(word, start, strlen(start)) == 0)
            complete_value(cli, flag, word, strlen(start));
    }
}

/* To iconv, an empty name is the locale's character set, and slashes start options. */
static bool is_encoding(const char *name)
{
    CLEANUP(decoder_close) struct decoder decoder = {0};
    return isalnum((unsigned char)*name) && decoder_open(name, &decoder);
}

int cli_parse(const struct usage *usage, int argc, char **argv, struct cli *out)
{
    *out = (struct cli){.usage = usage};
    if (cli_is_completing(argc, argv)) {
        complete_word(argc - 1, argv + 1, out);
        return 0;
    }
    int found = parse_flags(argc, argv, out);
    if (found)
        return refuse_flag(usage, found, argv[optind - 1]);
    if (cli_value(out, usage->n_flags + HELP))
        return print_help(usage);
    if (out->n_operands && !usage->operands)
        return output_fail(EXIT_USAGE, "%s takes no argument such as '%s'; see kvctl %s --help",
                           usage->command, argv[optind], usage->command);
    if (usage->max_operands && out->n_operands > usage->max_operands)
        return output_fail(EXIT_USAGE, "'%s' is one argument too many; see kvctl %s --help",
                           out->operands[usage->max_operands], usage->command);
    if (out->encoding && !is_encoding(out->encoding))
        return output_fail(EXIT_USAGE, "--encoding: '%s' is not a name that `iconv -l` lists",
                           out->encoding);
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

/* --socket may come before the command too. */
static int skip_sockets(int argc, char **argv, int at)
{
    while (at < argc && strncmp(argv[at], "--socket", strlen("--socket")) == 0)
        at += strchr(argv[at], '=') ? 1 : 2;
    return at;
}

/* Completes a command's name, or an option that comes before the command. */
static void complete_name(const struct command *commands, size_t n_commands, int argc, char **argv)
{
    static const struct flag version = {"version", 0, NULL, "print the version"};
    const char *word = argv[argc - 1];
    bool is_socket_value = skip_sockets(argc - 1, argv, 2) == argc;
    if (is_socket_value || strchr(word, '=')) {
        complete_value(NULL, &common[SOCKET], word, is_socket_value ? 0 : strcspn(word, "=") + 1);
    } else if (*word == '-') {
        complete_flag(word, &common[SOCKET]);
        complete_flag(word, &common[HELP]);
        complete_flag(word, &version);
    } else {
        for (size_t i = 0; i < n_commands; i++)
            complete_command(word, &commands[i]);
    }
}

int cli_dispatch(const char *program, const struct command *commands, size_t n_commands, int argc,
                 char **argv)
{
    bool completes = cli_is_completing(argc, argv);
    int at = skip_sockets(argc, argv, 1 + completes);
    if (completes && at >= argc - 1) {
        complete_name(commands, n_commands, argc, argv);
        return 0;
    }
    if (at >= argc)
        return output_fail(EXIT_USAGE, "a command is needed; see %s --help", program);
    /* Move the command first, so that an earlier --socket parses normally. */
    char *name = argv[at];
    memmove(argv + 2, argv + 1, (at - 1) * sizeof *argv);
    argv[1] = name;

    static char help[] = "--help";
    if (completes && strcmp(name, "help") == 0)
        return cli_dispatch(program, commands, n_commands, argc - 1, argv + 1);
    if (completes && *name == '-')
        return 0;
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
