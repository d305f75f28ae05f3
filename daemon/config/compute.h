/* What the daemon computes on: the back end that the options choose, and the sizes that suit it. */
#pragma once

#include "daemon/config/options.h"

struct compute {
    struct runner_config runner;
    struct backend_device card; /* zeroed, if there is none */
};

/* Logs what it chose, and why. */
int compute_choose(const struct options *options, struct compute *out, struct error *error);

/* Before serving: on a card, a quick self-test, so that a wrong kernel is an error and not
 * gibberish. */
int compute_check(const struct compute *compute, struct error *error);

/* The whole self-test, with its table on stdout. */
int compute_self_test(const struct compute *compute, struct error *error);
