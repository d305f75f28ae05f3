#include "client/kvctl/bench/chart.h"

#include <stdio.h>
#include <string.h>

#include "client/kvctl/bench/curves.h"
#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"

enum { BARS_LEFT = 270, BAR_LENGTH = 410, BAR_HEIGHT = 17, PAIR_HEIGHT = 54 };
enum { CAPTION_MAX = 110 }; /* characters that fit on a line in a wide font */

struct pair {
    struct cell_name title, subtitle;
    double before, after; /* tokens out a second */
    const char *before_label;
};

struct pairs {
    struct pair *items;
    size_t n, capacity;
};

static void pairs_free(struct pairs *pairs)
{
    free(pairs->items);
}

static struct pair *add_pair(struct pairs *pairs, struct json_object *before,
                             struct json_object *after)
{
    GROW(pairs->items, pairs->capacity, pairs->n + 1);
    pairs->items[pairs->n] = (struct pair){.before = metric_at(before, OUTPUT_RATE),
                                           .after = metric_at(after, OUTPUT_RATE)};
    return &pairs->items[pairs->n++];
}

static void draw_bar(struct svg *svg, double top, double value, double most, int series,
                     const char *label)
{
    double length = fmax(BAR_LENGTH * ratio(value, most), 1);
    svg_bar(svg, (struct point){BARS_LEFT, top}, (struct point){length, BAR_HEIGHT}, series);
    svg_text(svg, (struct point){BARS_LEFT + length + 7, top + 13},
             series == SVG_GREY ? SVG_FAINT : 0, "%s%s%s", metric_text(value).text,
             *label ? ", " : "", label);
}

/* The first bar has the longer label, so the scale leaves 15% more room after it. */
static void draw_pairs(struct svg *svg, const struct pairs *pairs, const char *after_label)
{
    double most = 0;
    for (size_t i = 0; i < pairs->n; i++)
        most = fmax(most, fmax(pairs->items[i].before * 1.15, pairs->items[i].after));
    svg->height += 32;
    svg_text(svg, (struct point){BARS_LEFT, svg->height}, 0, "Tokens out a second");
    for (size_t i = 0; i < pairs->n; i++) {
        const struct pair *pair = &pairs->items[i];
        double top = svg->height + 17, gain = ratio(pair->after, pair->before);
        svg_rule(svg, (struct point){SVG_MARGIN, top - 8},
                 (struct point){SVG_WIDTH - SVG_MARGIN, top - 8});
        svg_text(svg, (struct point){SVG_MARGIN, top + 13}, SVG_BOLD, "%s", pair->title.text);
        svg_text(svg, (struct point){SVG_MARGIN, top + 33}, SVG_FAINT, "%s", pair->subtitle.text);
        draw_bar(svg, top, pair->before, most, SVG_GREY, pair->before_label);
        draw_bar(svg, top + BAR_HEIGHT + 3, pair->after, most, 0, after_label);
        svg_text(svg, (struct point){SVG_WIDTH - SVG_MARGIN, top + 25},
                 SVG_END | SVG_BOLD | SVG_LARGE, "%s%s", metric_text(gain).text,
                 isnan(gain) ? "" : "\u00d7");
        svg->height += PAIR_HEIGHT;
    }
}

static void draw_title(struct svg *svg, const char *title)
{
    svg->height = SVG_MARGIN + 12;
    svg_text(svg, (struct point){SVG_MARGIN, svg->height}, SVG_BOLD | SVG_LARGE, "%s", title);
}

static void draw_caption(struct svg *svg, const char *start, struct json_object *results)
{
    CLEANUP(freep) char *caption = results_caption(results);
    char *rest = caption;
    const char *first = strsep(&rest, strlen(caption) > CAPTION_MAX ? ";" : "");
    svg_text(svg, (struct point){SVG_MARGIN, svg->height += 20}, SVG_FAINT, "%s%s", start, first);
    if (rest)
        svg_text(svg, (struct point){SVG_MARGIN, svg->height += 18}, SVG_FAINT, "%s", rest);
}

/* A cell's name in words, for readers who have not seen the tables. */
static struct cell_name describe(struct cell cell)
{
    if (cell.rate > 0)
        return cell_name(cell);
    struct cell_name out;
    snprintf(out.text, sizeof out.text, "%s, %d tokens, %d at once", workload_names[cell.workload],
             cell.context, cell.concurrency);
    return out;
}

static void list_gains(struct json_object *results, struct pairs *out)
{
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        struct json_object *with = results_counterpart(results, entry);
        if (!with)
            continue;
        struct technique technique = techniques[results_cell(entry).baseline];
        struct pair *pair = add_pair(out, entry, with);
        snprintf(pair->title.text, sizeof pair->title.text, "%s", technique.name);
        pair->subtitle = describe(results_cell(with));
        pair->before_label = technique.without;
    }
}

void chart_run(struct json_object *results, struct buf *out)
{
    CLEANUP(pairs_free) struct pairs gains = {0};
    list_gains(results, &gains);
    bool has_curves = gains.n == 0 || curves_count_loads(results) > 1;
    const char *title =
        has_curves ? "kvserved under load" : "What each technique gains in kvserved";
    struct svg svg = {0};
    draw_title(&svg, title);
    draw_caption(&svg, "", results);
    if (has_curves)
        curves_draw(&svg, results);
    if (gains.n > 0)
        draw_pairs(&svg, &gains, "");
    svg_finish(&svg, title, out);
}

void chart_comparison(struct json_object *old, struct json_object *new, struct buf *out)
{
    CLEANUP(pairs_free) struct pairs pairs = {0};
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(old, i)); i++) {
        struct cell cell = results_cell(entry);
        struct json_object *match = results_find(new, cell);
        if (!is_measured(entry) || !match)
            continue;
        struct pair *pair = add_pair(&pairs, entry, match);
        snprintf(pair->subtitle.text, sizeof pair->subtitle.text, "%s",
                 baseline_names[cell.baseline] ?: "");
        cell.baseline = BASELINE_NONE;
        pair->title = cell_name(cell);
        pair->before_label = "old";
    }
    const char *title = "Two runs of kvserved";
    struct svg svg = {0};
    draw_title(&svg, title);
    draw_caption(&svg, "Old: ", old);
    draw_caption(&svg, "New: ", new);
    draw_pairs(&svg, &pairs, "new");
    svg_finish(&svg, title, out);
}
