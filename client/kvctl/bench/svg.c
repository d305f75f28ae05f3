#include "client/kvctl/bench/svg.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/utf8.h"

/* The light colours are attributes, so that a viewer without style sheets still has them. */
#define PAPER "#ffffff"
#define INK "#1f2328"
#define FAINT "#59636e"
#define RULE "#d8dee4"
#define DARK_STYLE                                                                           \
    "@media (prefers-color-scheme: dark) { .paper { fill: #0d1117 } .ink { fill: #e6edf3 } " \
    ".faint { fill: #9ba5b0 } .rule { stroke: #30363d } }"

/* Each colour is legible on both the light and the dark background. */
static const char *colour_of(int series)
{
    static const char *const colours[] = {"#2f81d6", "#d9730d", "#12a079", "#c75fa8",
                                          "#8b72e0", "#a38f0a", "#dd4b4b", "#1a9fb5"};
    return series == SVG_GREY ? "#8c959f" : colours[series % ARRAY_SIZE(colours)];
}

/* XML has no way to write control characters, nor bytes that are not UTF-8. */
static void add_escaped(struct buf *out, const char *text)
{
    for (size_t at = 0, size = strlen(text), length; at < size; at += length) {
        int32_t code;
        length = utf8_decode(text + at, size - at, &code);
        if (code < ' ' || code == 0xfffe || code == 0xffff)
            buf_add_string(out, "\ufffd");
        else if (code == '<' || code == '>' || code == '&')
            buf_printf(out, "&#%d;", code);
        else
            buf_add(out, text + at, length);
    }
}

void svg_text(struct svg *svg, struct point at, int style, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    buf_printf(&svg->body, "<text x=\"%.1f\" y=\"%.1f\" %s%s%s%s%s>", at.x, at.y,
               style & SVG_FAINT ? "class=\"faint\" fill=\"" FAINT "\""
                                 : "class=\"ink\" fill=\"" INK "\"",
               style & SVG_END ? " text-anchor=\"end\"" : "",
               style & SVG_MIDDLE ? " text-anchor=\"middle\"" : "",
               style & SVG_BOLD ? " font-weight=\"bold\"" : "",
               style & SVG_LARGE ? " font-size=\"17\"" : "");
    add_escaped(&svg->body, text);
    buf_add_string(&svg->body, "</text>\n");
}

void svg_rule(struct svg *svg, struct point from, struct point to)
{
    buf_printf(&svg->body,
               "<path d=\"M%.1f %.1fL%.1f %.1f\" class=\"rule\" stroke=\"" RULE "\"/>\n", from.x,
               from.y, to.x, to.y);
}

void svg_line(struct svg *svg, struct point from, struct point to, int series)
{
    buf_printf(&svg->body, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\" stroke-width=\"2\"/>\n",
               from.x, from.y, to.x, to.y, colour_of(series));
}

void svg_dot(struct svg *svg, struct point at, int series, bool is_hollow)
{
    buf_printf(&svg->body,
               "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"%s fill=\"%s\" stroke=\"%s\" "
               "stroke-width=\"2\"/>\n",
               at.x, at.y, is_hollow ? " class=\"paper\"" : "",
               is_hollow ? PAPER : colour_of(series), colour_of(series));
}

void svg_bar(struct svg *svg, struct point corner, struct point size, int series)
{
    buf_printf(
        &svg->body,
        "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" rx=\"2\" fill=\"%s\"/>\n",
        corner.x, corner.y, size.x, size.y, colour_of(series));
}

void svg_finish(struct svg *svg, const char *title, struct buf *out)
{
    double height = svg->height + SVG_MARGIN;
    buf_printf(out,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
               "viewBox=\"0 0 %d %.0f\" role=\"img\" font-size=\"13\" "
               "font-family=\"Helvetica, Arial, 'DejaVu Sans', sans-serif\">\n<title>",
               SVG_WIDTH, height, SVG_WIDTH, height);
    add_escaped(out, title);
    buf_printf(out,
               "</title>\n<style>" DARK_STYLE "</style>\n"
               "<rect width=\"100%%\" height=\"100%%\" rx=\"8\" class=\"paper\" fill=\"" PAPER
               "\"/>\n%s</svg>\n",
               buf_string(&svg->body));
    buf_free(&svg->body);
}
