/* A cell is one point of a sweep: a workload, a context size, a load and an optional baseline. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum workload { WORK_FIXED, WORK_MIXED, WORK_PREFIX, WORK_CHAT, WORK_PRESSURE, N_WORKLOADS };
extern const char *const workload_names[N_WORKLOADS + 1];

/* An ablation: a baseline is the BASELINE_NONE cell with one technique turned off. */
enum baseline {
    BASELINE_NO_REUSE,
    BASELINE_SERIAL,
    BASELINE_STATIC,
    BASELINE_NO_CACHE,
    BASELINE_NONE,
};
extern const char *const baseline_names[BASELINE_NONE + 1];

struct technique {
    const char *name, *without;
};
extern const struct technique techniques[BASELINE_NONE];

struct cell {
    enum workload workload;
    int context;     /* the longest prompt and reply together */
    int concurrency; /* the most requests in flight */
    double rate;     /* Poisson arrivals a second; 0 for a closed loop */
    enum baseline baseline;
};

bool cell_equal(struct cell a, struct cell b);

/* Whether the prompts of its workload have prefixes in common. */
bool cell_shares_prefixes(struct cell cell);

/* Whether the cell's baseline isolates exactly one technique for this workload and load. */
bool cell_makes_sense(struct cell cell);

/* "mixed 1024x20 2/s serial". Returned by value, for use in printf. */
struct cell_name {
    char text[80];
};
struct cell_name cell_name(struct cell cell);
