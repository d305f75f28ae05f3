/*
 * The two terms are learnt apart, because they change for different reasons.
 *
 * `fixed_work` is their ratio, which is a property of the model and the hardware. It comes from
 * Tukey's resistant line: the recent steps are divided into a small and a large group, and the line
 * joins the groups' medians. Least squares would let one slow step bend the line. While all recent
 * steps have about one size, as in a long prompt or a steady stream, there is no line to draw, and
 * the ratio keeps its value.
 *
 * `ns_per_work` is the scale, which follows the machine's load. It is the median of the last three
 * steps, so it ignores one outlier and follows a lasting change in two steps. It also makes the
 * model exact at the size in use, even if the ratio is wrong.
 *
 * Interference only ever slows a step, so the median of an even count is the lower middle value.
 */
#include "libkv/sched/step_cost.h"

#include <math.h>
#include <string.h>

#include "common/base/macros.h"

enum { SCALE_STEPS = 3, FIT_ROUNDS = 3 };

/* A group needs this many steps to change a fit, since a lone step may be an outlier. */
enum { GROUP_STEPS_MIN = 2 };

/* The groups' sizes must differ by this factor, or noise would decide the slope. */
#define SPREAD_MIN 1.5

/* If both groups take equally long, the fixed term is taken to be this many times the work. */
enum { FIXED_RATIO_MAX = 16 };

struct sorted {
    double values[STEP_COST_WINDOW];
    int n;
};

static void insert(struct sorted *sorted, double value)
{
    int i = sorted->n++;
    for (; i > 0 && sorted->values[i - 1] > value; i--)
        sorted->values[i] = sorted->values[i - 1];
    sorted->values[i] = value;
}

static double median(const struct sorted *sorted)
{
    return sorted->values[(sorted->n - 1) / 2];
}

/* The work at which to divide the recent steps: the geometric mean of the extremes. */
static double middle_work(const struct step_cost *cost)
{
    double least = INFINITY, most = 0;
    for (int i = 0; i < cost->n_recent; i++) {
        least = fmin(least, cost->recent[i].work);
        most = fmax(most, cost->recent[i].work);
    }
    return sqrt(least * most);
}

/* The `ns_per_work` that would explain one step. */
static double scale_of(const struct step_cost *cost, struct step_sample step)
{
    return step.ns / (cost->fixed_work + step.work);
}

/*
 * The median of the recent steps whose work is in (least, most], or zeros if they are too few. Each
 * time is first moved along the current line to the median work, so that only noise orders them.
 */
static struct step_sample group_median(const struct step_cost *cost, double least, double most)
{
    struct sorted works = {0}, scales = {0};
    for (int i = 0; i < cost->n_recent; i++) {
        if (cost->recent[i].work > least && cost->recent[i].work <= most) {
            insert(&works, cost->recent[i].work);
            insert(&scales, scale_of(cost, cost->recent[i]));
        }
    }
    if (works.n < (cost->is_fitted ? GROUP_STEPS_MIN : 1))
        return (struct step_sample){0};
    double work = median(&works);
    return (struct step_sample){work, median(&scales) * (cost->fixed_work + work)};
}

static void fit_fixed_work(struct step_cost *cost)
{
    double middle = middle_work(cost);
    for (int round = 0; round < FIT_ROUNDS; round++) {
        struct step_sample small = group_median(cost, 0, middle);
        struct step_sample large = group_median(cost, middle, INFINITY);
        if (small.work == 0 || large.work < SPREAD_MIN * small.work)
            return;
        double slope = (large.ns - small.ns) / (large.work - small.work);
        double fixed_work = slope > 0 ? small.ns / slope - small.work : INFINITY;
        cost->fixed_work = fmin(fmax(fixed_work, 0), FIXED_RATIO_MAX * large.work);
    }
    cost->is_fitted = true;
}

static void fit_scale(struct step_cost *cost)
{
    struct sorted scales = {0};
    for (int i = 0; i < MIN(cost->n_recent, SCALE_STEPS); i++)
        insert(&scales, scale_of(cost, cost->recent[i]));
    cost->ns_per_work = median(&scales);
}

void step_cost_observe(struct step_cost *cost, double work, int64_t ns)
{
    cost->n_recent = MIN(cost->n_recent + 1, STEP_COST_WINDOW);
    memmove(cost->recent + 1, cost->recent, (cost->n_recent - 1) * sizeof *cost->recent);
    cost->recent[0] = (struct step_sample){work, (double)MAX(ns, 1)};
    cost->peak_rate = fmax(cost->peak_rate, work / cost->recent[0].ns);
    fit_fixed_work(cost);
    fit_scale(cost);
}

/*
 * A real step takes about the longer of its memory time and its compute time. So small steps all
 * take the same time, and a line through them would promise any amount of work for nothing. The
 * result therefore assumes no higher rate than some step has reached.
 */
double step_cost_work(const struct step_cost *cost, double ns)
{
    if (cost->n_recent == 0)
        return 0;
    return fmin(fmax(ns / cost->ns_per_work - cost->fixed_work, 0), ns * cost->peak_rate);
}
