#include "client/kvctl/bench/curves.h"

#include "client/kvctl/bench/results.h"
#include "common/base/alloc.h"

enum { PLOT_HEIGHT = 150, PLOT_LEFT = 52, PLOT_RIGHT = 14, TICKS_MAX = 5 };

static const struct panel {
    const char *title, *pointer;
    bool is_logarithmic;
} panels[] = {
    {"Tokens out a second", OUTPUT_RATE, false},
    {"First token, median ms", "/first_token_ms/p50", true},
    {"Between tokens, median ms", "/inter_token_ms/p50", true},
};

/* The distinct loads, or the distinct contexts, of a run, in ascending order. */
struct set {
    struct cell *cells;
    size_t n, capacity;
};

struct sweep {
    struct json_object *results;
    struct set loads, contexts;
    bool has_workload[N_WORKLOADS], any_cut;
};

/* An axis of `n_steps` steps from `low`. On a logarithmic axis these are exponents of ten. */
struct scale {
    double low, step;
    int n_steps;
};

static bool precedes(struct cell a, struct cell b)
{
    return a.context != b.context           ? a.context < b.context
           : a.concurrency != b.concurrency ? a.concurrency < b.concurrency
                                            : a.rate < b.rate;
}

static void set_add(struct set *set, struct cell cell)
{
    for (size_t i = 0; i < set->n; i++)
        if (cell_equal(set->cells[i], cell))
            return;
    GROW(set->cells, set->capacity, set->n + 1);
    size_t at = set->n++;
    for (; at > 0 && precedes(cell, set->cells[at - 1]); at--)
        set->cells[at] = set->cells[at - 1];
    set->cells[at] = cell;
}

static bool is_drawn(struct json_object *entry)
{
    return is_measured(entry) && results_cell(entry).baseline == BASELINE_NONE;
}

static bool was_cut(struct json_object *entry)
{
    return metric_at(entry, "/requests/cut") > 0 || metric_at(entry, "/requests/timeout") > 0;
}

static struct sweep sweep_of(struct json_object *results)
{
    struct sweep sweep = {.results = results};
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(results, i)); i++) {
        struct cell cell = results_cell(entry);
        if (!is_drawn(entry))
            continue;
        set_add(&sweep.loads, (struct cell){.concurrency = cell.concurrency, .rate = cell.rate});
        set_add(&sweep.contexts, (struct cell){.context = cell.context});
        sweep.has_workload[cell.workload] = true;
        sweep.any_cut |= was_cut(entry);
    }
    return sweep;
}

static void sweep_free(struct sweep *sweep)
{
    free(sweep->loads.cells);
    free(sweep->contexts.cells);
}

/* The entry's position on the panel's y axis, or NAN if there is nothing to draw. */
static double level_of(const struct panel *panel, struct json_object *entry)
{
    double value = metric_at(entry, panel->pointer);
    return !panel->is_logarithmic ? value : value > 0 ? log10(value) : NAN;
}

/* The y axis. All workloads share it, so that their rows can be compared. */
static struct scale scale_of(const struct sweep *sweep, const struct panel *panel)
{
    double low = NAN, high = NAN;
    struct json_object *entry;
    for (size_t i = 0; (entry = results_at(sweep->results, i)); i++) {
        double level = is_drawn(entry) ? level_of(panel, entry) : NAN;
        low = fmin(low, level);
        high = fmax(high, level);
    }
    if (isnan(high) || (!panel->is_logarithmic && high < 1e-3))
        return (struct scale){0, 1, 1};
    if (panel->is_logarithmic) {
        double step = ceil((floor(high) + 1 - floor(low)) / TICKS_MAX);
        return (struct scale){floor(low), step, (int)((high - floor(low)) / step) + 1};
    }
    double least = high / TICKS_MAX, unit = pow(10, floor(log10(least)));
    double step = unit * (least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
    return (struct scale){0, step, (int)ceil(high / step)};
}

/* A panel in its place on the page. */
struct plot {
    const struct sweep *sweep;
    const struct panel *panel;
    struct scale scale;
    double left, right, bottom;
};

static struct point place(const struct plot *plot, size_t load, double level)
{
    double across = ((double)load + 0.5) / (double)plot->sweep->loads.n;
    double up = (level - plot->scale.low) / (plot->scale.step * plot->scale.n_steps);
    return (struct point){plot->left + across * (plot->right - plot->left),
                          plot->bottom - up * PLOT_HEIGHT};
}

static void draw_tick(struct svg *svg, const struct plot *plot, double level)
{
    double y = place(plot, 0, level).y;
    svg_rule(svg, (struct point){plot->left, y}, (struct point){plot->right, y});
    svg_text(svg, (struct point){plot->left - 6, y + 4}, SVG_END | SVG_FAINT, "%.7g",
             plot->panel->is_logarithmic ? pow(10, level) : level);
}

static void draw_levels(struct svg *svg, const struct plot *plot)
{
    struct scale scale = plot->scale;
    bool has_few = plot->panel->is_logarithmic && scale.step * scale.n_steps <= 2;
    for (int i = 0; i <= scale.n_steps; i++) {
        draw_tick(svg, plot, scale.low + i * scale.step);
        if (has_few && i < scale.n_steps) {
            draw_tick(svg, plot, scale.low + i + log10(2));
            draw_tick(svg, plot, scale.low + i + log10(5));
        }
    }
}

static void draw_loads(struct svg *svg, const struct plot *plot)
{
    const struct set *loads = &plot->sweep->loads;
    bool has_rates = loads->cells[0].rate > 0;
    bool has_both =
        has_rates && loads->cells[0].concurrency != loads->cells[loads->n - 1].concurrency;
    for (size_t i = 0; i < loads->n; i += DIV_UP(loads->n, has_both ? 4 : 8)) {
        struct cell load = loads->cells[i];
        struct point at = {place(plot, i, 0).x, plot->bottom + 18};
        if (has_both)
            svg_text(svg, at, SVG_MIDDLE | SVG_FAINT, "%g/%d", load.rate, load.concurrency);
        else
            svg_text(svg, at, SVG_MIDDLE | SVG_FAINT, "%g",
                     has_rates ? load.rate : load.concurrency);
    }
    svg_text(svg, (struct point){(plot->left + plot->right) / 2, plot->bottom + 36},
             SVG_MIDDLE | SVG_FAINT, "%s",
             has_both    ? "arrivals a second / most at once"
             : has_rates ? "arrivals a second"
                         : "requests at once");
}

/* Each dot is drawn after the line that leaves it, so that a hollow one stays hollow. */
static void draw_curve(struct svg *svg, const struct plot *plot, enum workload workload, int series)
{
    const struct sweep *sweep = plot->sweep;
    struct json_object *last = NULL;
    struct point from = {0};
    for (size_t i = 0; i < sweep->loads.n; i++) {
        struct cell load = sweep->loads.cells[i];
        struct json_object *entry = results_find(
            sweep->results, (struct cell){workload, sweep->contexts.cells[series].context,
                                          load.concurrency, load.rate, BASELINE_NONE});
        struct point to = place(plot, i, level_of(plot->panel, entry));
        if (isnan(to.y))
            continue;
        if (last) {
            svg_line(svg, from, to, series);
            svg_dot(svg, from, series, was_cut(last));
        }
        last = entry;
        from = to;
    }
    if (last)
        svg_dot(svg, from, series, was_cut(last));
}

static void draw_row(struct svg *svg, const struct sweep *sweep, enum workload workload)
{
    static const char *const titles[] = {"Fixed lengths", "Mixed lengths", "A shared prefix",
                                         "Multi-turn chat", "Memory pressure"};
    size_t n_panels = ARRAY_SIZE(panels);
    double top = svg->height + 34, width = (SVG_WIDTH - 2.0 * SVG_MARGIN) / (double)n_panels;
    svg_text(svg, (struct point){SVG_MARGIN, top}, SVG_BOLD, "%s", titles[workload]);
    for (size_t i = 0; i < n_panels; i++) {
        double x = SVG_MARGIN + (double)i * width;
        struct plot plot = {sweep,
                            &panels[i],
                            scale_of(sweep, &panels[i]),
                            x + PLOT_LEFT,
                            x + width - PLOT_RIGHT,
                            top + 36 + PLOT_HEIGHT};
        svg_text(svg, (struct point){plot.left, top + 22}, 0, "%s", panels[i].title);
        draw_levels(svg, &plot);
        draw_loads(svg, &plot);
        for (size_t series = 0; series < sweep->contexts.n; series++)
            draw_curve(svg, &plot, workload, (int)series);
    }
    svg->height = top + 72 + PLOT_HEIGHT;
}

static void draw_legend(struct svg *svg, const struct sweep *sweep)
{
    double y = svg->height += 28, x = SVG_MARGIN + 68;
    svg_text(svg, (struct point){SVG_MARGIN, y}, SVG_FAINT, "Context");
    for (size_t i = 0; i < sweep->contexts.n; i++) {
        svg_dot(svg, (struct point){x, y - 4.5}, (int)i, false);
        svg_text(svg, (struct point){x + 10, y}, 0, "%d", sweep->contexts.cells[i].context);
        x += 72;
    }
    if (!sweep->any_cut)
        return;
    svg_dot(svg, (struct point){x + 12, y - 4.5}, SVG_GREY, true);
    svg_text(svg, (struct point){x + 22, y}, SVG_FAINT, "some requests unfinished");
}

int curves_count_loads(struct json_object *results)
{
    CLEANUP(sweep_free) struct sweep sweep = sweep_of(results);
    return (int)sweep.loads.n;
}

void curves_draw(struct svg *svg, struct json_object *results)
{
    CLEANUP(sweep_free) struct sweep sweep = sweep_of(results);
    if (sweep.loads.n == 0)
        return;
    draw_legend(svg, &sweep);
    for (int workload = 0; workload < N_WORKLOADS; workload++)
        if (sweep.has_workload[workload])
            draw_row(svg, &sweep, workload);
}
