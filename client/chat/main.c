/* kvctl chat: a conversation in the terminal. */
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "client/chat/history.h"
#include "client/chat/lines.h"
#include "client/chat/slash.h"
#include "client/common/input.h"
#include "client/common/prompt.h"

static const struct usage usage = {
    "chat",
    NULL,
    "Holds a conversation, which is kept as a session. Within it, see /help.",
    settings_flags,
    N_FLAGS,
    .omitted = GEN_FLAGS | PIN_FLAGS | MAP_FLAGS | TOOL_FLAGS | FLAG(FLAG_MESSAGES) |
               FLAG(FLAG_CACHE_RETENTION) | FLAG(FLAG_RAW) | FLAG(FLAG_NO_STDIN),
    .reads_text = true};

/* A mistake in a flag is reported now, and not after the user has typed a message. */
static int read_flags(struct chat *chat)
{
    if (cli_value(&chat->cli, FLAG_SYSTEM)) {
        struct buf system = {0};
        int status = input_from_argument("--system", cli_value(&chat->cli, FLAG_SYSTEM), &system);
        if (status)
            return status;
        chat->system = system.data;
    }
    return settings_read(&chat->cli, &chat->settings) ?: prompt_add_files(&chat->cli, &chat->files);
}

static int catch_interrupts(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &set, NULL);
    return fd;
}

static int handle_entry(struct chat *chat, struct buf *entry, bool quoted)
{
    const char *text = buf_string(entry);
    if (strspn(text, " \t\r\n") == entry->size)
        return 0;
    if (!quoted && slash_is_command(text))
        return slash_run(chat, text);
    if (!quoted && *text == '/' && slash_is_command(text + 1))
        buf_drop_front(entry, 1);
    return chat_send(chat, entry);
}

/* On a terminal the loop survives errors. A script stops, or it would build on a failed turn. */
static int run_repl(struct chat *chat)
{
    CLEANUP(lines_close) struct lines lines = {0};
    CLEANUP(buf_free) struct buf entry = {0};
    int status = lines_open(&chat->cli, &lines);
    if (lines.editor) {
        history_load(chat, lines.editor);
        chat->interrupts = catch_interrupts();
        output_aside("/help lists the commands, and Ctrl-D leaves");
    }
    for (bool quoted; !status && !chat->is_over && lines_read(&lines, &entry, &quoted);) {
        status = handle_entry(chat, &entry, quoted);
        status = lines.editor ? 0 : status;
    }
    if (lines.editor && chat->is_stored)
        output_aside("kept as session %s, which `kvctl chat -S` continues", chat->session);
    return status ?: lines.stream.status;
}

int main(int argc, char **argv)
{
    CLEANUP(chat_free) struct chat chat = {.interrupts = -1};
    int status = cli_parse(&usage, argc, argv, &chat.cli);
    if (status != CLI_CONTINUE)
        return status;
    if ((status = read_flags(&chat)) || (status = chat_open(&chat)))
        return status;
    return run_repl(&chat);
}
