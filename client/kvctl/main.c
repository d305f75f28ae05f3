/* kvctl: finds the command and runs it. */
#include <fcntl.h>

#include "client/common/cli.h"
#include "client/common/programs.h"
#include "client/kvctl/commands.h"

/* These are programs of their own, so that the others start without libedit, ncurses or libcurl. */
static int chat_main(int argc, char **argv)
{
    return programs_exec("kvctl-chat", argv);
}

static int top_main(int argc, char **argv)
{
    return programs_exec("kvctl-top", argv);
}

/* kvctl-pull parses its own flags. This table is only for shell completion. */
static int pull_main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"force", 0, NULL, "take even a model that " PACKAGE_NAME " cannot run"},
        {"quiet", 'q', NULL, "report nothing but errors"},
        {"system", 0, NULL, "into the system service's models instead, as root"},
    };
    static const struct usage usage = {"pull", "[ID]", .flags = flags, .n_flags = ARRAY_SIZE(flags),
                                       .has_no_socket = true};
    CLEANUP(cli_free) struct cli cli = {0};
    if (cli_is_completing(argc, argv))
        return cli_parse(&usage, argc, argv, &cli);
    return programs_exec("kvctl-pull", argv);
}

static int gateway_main(int argc, char **argv)
{
    return programs_exec("kvctl-gateway", argv);
}

static const struct command commands[] = {
    {"gen", "one reply, streamed", gen_main},
    {"map", "a reply to each line of stdin, in order", map_main},
    {"chat", "a conversation in the terminal", chat_main},
    {"session", "list, show, fork, export and remove conversations", session_main},
    {"cache", "pin prefixes, and clear the cache", cache_main},
    {"gateway", "serve the OpenAI API over HTTP", gateway_main},
    {"pull", "download a model from Hugging Face", pull_main},
    {"models", "list the models on this machine", models_main},
    {"plan", "the memory that a model, context and concurrency need", plan_main},
    {"bench", "throughput and latency under load", bench_main},
    {"perplexity", "how well a model predicts a text", perplexity_main},
    {"top", "tenants, requests, throughput and the cache, live", top_main},
    {"metrics", "counts and histograms, for Prometheus", metrics_main},
    {"status", "what the daemon is doing", status_main},
    {"stop", "stop the daemon", stop_main},
    {"doctor", "what is wrong with this set-up, and how to mend it", doctor_main},
    {"tokenize", "text to token ids, and back", tokenize_main},
    {"template", "the exact prompt that the chat template makes", template_main},
};

/* Keeps the socket from taking a closed descriptor 0, 1 or 2. Writes to them still fail. */
static void fill_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            abort();
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    return cli_dispatch("kvctl", commands, ARRAY_SIZE(commands), argc, argv);
}
