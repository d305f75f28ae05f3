#include "client/top/screen.h"

#include <curses.h>
#include <locale.h>
#include <string.h>
#include <sys/ioctl.h>
#include <term.h>
#include <wchar.h>

#include "common/base/file.h"
#include "common/base/utf8.h"

enum { PAIR_HEADING = 1, CTRL_L = 'L' & 0x1f };

static SCREEN *screen;
static attr_t heading_style = A_REVERSE;

static bool can_place_cursor(void)
{
    int why;
    if (!isatty(STDOUT_FILENO) || setupterm(NULL, STDOUT_FILENO, &why) != OK)
        return false;
    bool can = tigetstr("cup");
    del_curterm(cur_term);
    return can;
}

bool screen_open(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    if (!can_place_cursor() || !(screen = newterm(NULL, stdout, stdin)))
        return false;
    cbreak();
    noecho();
    nodelay(stdscr, true);
    curs_set(0);
    if (has_colors() && !file_env("NO_COLOR") && start_color() == OK &&
        use_default_colors() == OK && init_pair(PAIR_HEADING, COLOR_CYAN, -1) == OK)
        heading_style |= COLOR_PAIR(PAIR_HEADING);
    return true;
}

void screen_close(void)
{
    endwin();
    delscreen(TAKE(screen));
}

void screen_resize(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resizeterm(size.ws_row, size.ws_col);
    clearok(curscr, true);
}

/* Draws up to the newline, clipped at the screen's edge, where ncurses would wrap. */
static void draw_line(int row, const char *text, attr_t style)
{
    size_t size = strcspn(text, "\n"), n_fitting = 0;
    for (int width = 0; n_fitting < size;) {
        int32_t code;
        size_t length = utf8_decode(text + n_fitting, size - n_fitting, &code);
        if ((width += abs(wcwidth(code))) > COLS)
            break;
        n_fitting += length;
    }
    attrset(style);
    mvhline(row, 0, ' ' | style, COLS);
    mvaddnstr(row, 0, text, (int)n_fitting);
}

static int count_lines(const struct buf *text)
{
    int n = 0;
    for (size_t i = 0; i < text->size; i++)
        n += text->data[i] == '\n';
    return n;
}

/* Draws in rows [row, end), and returns the first unused row. */
static int draw_part(const struct buf *text, attr_t first_style, int row, int end)
{
    const char *line = buf_string(text);
    for (attr_t style = first_style; *line && row < end; style = A_NORMAL) {
        draw_line(row++, line, style);
        line = strchr(line, '\n') + 1;
    }
    return row;
}

/* Draws a blank row, then the table. If it does not fit, the last row counts the rest. */
static int draw_table(const struct buf *table, int row, int end)
{
    int n_rows = end - ++row, n_lines = count_lines(table);
    if (n_lines <= n_rows || n_rows < 3)
        return draw_part(table, heading_style, row, end);
    char more[32];
    snprintf(more, sizeof more, "and %d more", n_lines - n_rows + 1);
    draw_line(draw_part(table, heading_style, row, end - 1), more, A_DIM);
    return end;
}

void screen_draw(const struct view *view, const char *notice)
{
    erase();
    int row = draw_part(&view->summary, A_BOLD, 0, LINES);
    if (*notice)
        draw_line(0, notice, A_BOLD | A_REVERSE);
    /* Tenants get half of the remaining rows, plus any that the requests do not need. */
    int n_for_requests = MIN(1 + count_lines(&view->requests), (LINES - row) / 2);
    row = draw_table(&view->tenants, row, LINES - n_for_requests);
    draw_table(&view->requests, row, LINES);
    refresh();
}

bool screen_wants_to_quit(void)
{
    for (int key; (key = getch()) != ERR;) {
        if (key == 'q' || key == 'Q')
            return true;
        if (key == CTRL_L)
            clearok(curscr, true);
    }
    return false;
}
