/*
 * libedit's signal handling forwards signals to the whole process group, and loses one that arrives
 * just before a read. So signals are blocked while a line is read, and a signalfd is polled along
 * with the terminal.
 */
#include "client/chat/editor.h"

#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "client/common/output.h"
#include "common/base/alloc.h"
#include "common/base/utf8.h"

#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

enum { HISTORY_ENTRIES = 1000, ENTRY_MAX = 64 << 10, REPLACEMENT = 0xfffd };

struct editor {
    EditLine *line;
    History *history;
    const char *prompt;
    sigset_t signals;
    int signal_fd;
    char bytes[4]; /* read, and not yet part of a character */
    size_t n_bytes;
    bool interrupted, has_invalid;
};

static struct editor *editor_of(EditLine *line)
{
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *get_prompt(EditLine *line)
{
    return editor_of(line)->prompt;
}

/* Turns raw mode and bracketed paste on or off together. */
static void set_raw_mode(struct editor *editor, bool enable)
{
    el_set(editor->line, EL_PREP_TERM, enable);
    if (output_can_draw())
        fputs(enable ? "\033[?2004h" : "\033[?2004l", stderr);
}

/* Restores the terminal, lets the signal stop or kill the program, and redraws on resuming. */
static void deliver_signal(struct editor *editor, int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    set_raw_mode(editor, false);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
    set_raw_mode(editor, true);
    el_set(editor->line, EL_REFRESH);
}

/* Returns 1 with a byte, 0 at end of file, and -1 after Ctrl-C. */
static int read_byte(struct editor *editor, char *byte)
{
    for (;;) {
        struct pollfd watched[] = {{editor->signal_fd, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
        struct signalfd_siginfo info;
        if (poll(watched, ARRAY_SIZE(watched), -1) <= 0)
            continue;
        if (!watched[0].revents || read(editor->signal_fd, &info, sizeof info) <= 0)
            return read(STDIN_FILENO, byte, 1) == 1;
        if ((editor->interrupted = info.ssi_signo == SIGINT))
            return -1;
        if (info.ssi_signo == SIGWINCH)
            el_resize(editor->line);
        else
            deliver_signal(editor, (int)info.ssi_signo);
    }
}

/* Invalid bytes show as U+FFFD, which the user has to delete before the line is taken. */
static int read_character(EditLine *line, wchar_t *out)
{
    struct editor *editor = editor_of(line);
    int32_t code = UTF8_INCOMPLETE;
    size_t size = editor->n_bytes ? utf8_decode(editor->bytes, editor->n_bytes, &code) : 0;
    while (code == UTF8_INCOMPLETE) {
        int r = read_byte(editor, &editor->bytes[editor->n_bytes]);
        if (r <= 0)
            return r;
        size = utf8_decode(editor->bytes, ++editor->n_bytes, &code);
    }
    memmove(editor->bytes, editor->bytes + size, editor->n_bytes -= size);
    editor->has_invalid |= code < 0;
    *out = code < 0 ? REPLACEMENT : code;
    return 1;
}

/* Inserts a bracketed paste. libedit swaps CR and LF, so either, or a pair, is one newline. */
static unsigned char paste(EditLine *line, wint_t key)
{
    size_t n = 0, n_end = wcslen(PASTE_END), capacity = n_end;
    CLEANUP(freep) wchar_t *text = xcalloc(capacity, sizeof *text);
    for (wchar_t c, pair = 0; n < n_end || wmemcmp(text + n - n_end, PASTE_END, n_end) != 0;) {
        if (read_character(line, &c) <= 0)
            return CC_EOF;
        bool is_newline = c == '\r' || c == '\n', is_dropped = !c || c == pair;
        pair = is_newline && !is_dropped ? '\r' + '\n' - c : 0;
        GROW(text, capacity, n + 1);
        if (!is_dropped)
            text[n++] = is_newline ? '\n' : c;
    }
    text[n - n_end] = 0;
    el_winsertstr(line, text);
    return CC_REFRESH;
}

static unsigned char insert_newline(EditLine *line, wint_t key)
{
    el_winsertstr(line, L"\n");
    return CC_REFRESH;
}

static void bind_keys(EditLine *line)
{
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_source(line, NULL);
    el_wset(line, EL_ADDFN, L"kvctl-paste", L"Insert a bracketed paste", paste);
    el_wset(line, EL_ADDFN, L"kvctl-newline", L"Insert a newline", insert_newline);
    el_set(line, EL_BIND, PASTE_START, "kvctl-paste", NULL);
    el_set(line, EL_BIND, "\\e\\r", "kvctl-newline", NULL);
    el_set(line, EL_BIND, "\\e\\n", "kvctl-newline", NULL);
}

struct editor *editor_new(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    struct editor *editor = xcalloc(1, sizeof *editor);
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
    sigemptyset(&editor->signals);
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        sigaddset(&editor->signals, signals[i]);
    editor->signal_fd = signalfd(-1, &editor->signals, SFD_CLOEXEC | SFD_NONBLOCK);
    editor->line = el_init("kvctl", stdin, stderr, stderr);
    editor->history = history_init();
    if (editor->signal_fd < 0 || !editor->line || !editor->history) {
        editor_free(editor);
        return NULL;
    }

    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, get_prompt);
    el_wset(editor->line, EL_GETCFN, read_character);
    bind_keys(editor->line);
    return editor;
}

void editor_free(struct editor *editor)
{
    if (!editor)
        return;
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    closep(&editor->signal_fd);
    free(editor);
}

enum editor_result editor_read(struct editor *editor, const char *prompt, struct buf *out)
{
    sigset_t before;
    sigprocmask(SIG_BLOCK, &editor->signals, &before);
    editor->prompt = prompt;
    editor->interrupted = editor->has_invalid = false;
    set_raw_mode(editor, true);
    int n;
    const wchar_t *text = el_wgets(editor->line, &n);
    set_raw_mode(editor, false);
    sigprocmask(SIG_SETMASK, &before, NULL);

    if (!text || n <= 0 || editor->interrupted) {
        fputs(output_can_draw() ? "\n\033[J" : "\n", stderr); /* Clear the line's wrapped rows. */
        editor->n_bytes = 0;
        return editor->interrupted ? EDITOR_INTERRUPT : EDITOR_END;
    }
    if (editor->has_invalid && wmemchr(text, REPLACEMENT, n)) {
        output_note("that is not valid UTF-8, and was not sent; set the terminal to UTF-8, or give "
                    "the text with /file and --encoding");
        return EDITOR_INTERRUPT;
    }
    for (int i = 0; i < n - (text[n - 1] == '\n'); i++) {
        char bytes[4];
        buf_add(out, bytes, utf8_encode(text[i], bytes));
    }
    return EDITOR_LINE;
}

void editor_add_history(struct editor *editor, const char *text)
{
    HistEvent event;
    if (strlen(text) <= ENTRY_MAX)
        history(editor->history, &event, H_ENTER, text);
}
