/* kvctl: finds the command and runs it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "client/kvctl/commands.h"
#include "client/kvctl/output.h"

static const struct command {
    const char *name, *summary;
    int (*main)(int argc, char **argv);
} commands[] = {
    {"gen", "one reply, streamed", gen_main},
    {"pull", "download a model from Hugging Face", pull_main},
    {"models", "list the models on this machine", models_main},
    {"status", "what the daemon is doing", status_main},
    {"stop", "stop the daemon", stop_main},
    {"tokenize", "text to token ids, and back", tokenize_main},
    {"template", "the exact prompt that the chat template makes", template_main},
};

static int print_help(void)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, "usage: kvctl COMMAND [OPTION]...\n\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        buf_printf(&text, "  %-10s %s\n", commands[i].name, commands[i].summary);
    buf_add_string(&text, "\nSee kvctl COMMAND --help, and kvctl(1).\n");
    return output_buf(&text);
}

/* A closed standard descriptor would be reused for the socket. These fail as the closed ones do. */
static void fill_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            abort();
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();

    /* --socket may come before the command too. Moving the name to the front makes the two alike.
     */
    int at = 1;
    while (at < argc && strncmp(argv[at], "--socket", strlen("--socket")) == 0)
        at += strchr(argv[at], '=') ? 1 : 2;
    if (at >= argc)
        return output_fail(EXIT_USAGE, "a command is needed; see kvctl --help");
    char *name = argv[at];
    memmove(argv + 2, argv + 1, (at - 1) * sizeof *argv);
    argv[1] = name;

    static char help[] = "--help";
    if (strcmp(name, "help") == 0 && argc == 3) {
        name = argv[1] = argv[2];
        argv[2] = help;
    }
    if (strcmp(name, help) == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return print_help();
    if (strcmp(name, "--version") == 0)
        return output_string("kvctl " PACKAGE_VERSION "\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].main(argc - 1, argv + 1);
    if (*name == '-')
        return output_fail(EXIT_USAGE, "the command comes before options such as %s", name);
    return output_fail(EXIT_USAGE, "there is no command '%s'; see kvctl --help", name);
}
