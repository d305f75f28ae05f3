/* What the daemon computes on: the back end that the options choose, and the sizes that suit it. */
#pragma once

#include "daemon/config/options.h"

struct compute {
    struct runner_config runner;
    struct backend_device gpu; /* zeroed if there is none */
};

/* Logs the choice, and why CUDA was passed over. */
int compute_choose(const struct options *options, struct compute *out, struct error *error);

/* Runs a quick self-test on a GPU, so that a wrong kernel gives an error and not gibberish. */
int compute_check(const struct options *options, const struct compute *compute,
                  struct error *error);

/* `kvserved --self-test`: the whole self-test, with its table on stdout. */
int compute_self_test(const struct compute *compute, struct error *error);
