/* Map's output: a line on stdout for each that is over, and what stderr says about them. */
#pragma once

#include "client/kvctl/map/line.h"

struct answers {
    const struct cli *cli;
    bool on_terminal;
    int64_t start_ns;
    int64_t n_lines, n_failed, n_cut_replies, n_cut_prompts;
    int64_t n_prompt_tokens, n_cached_tokens, n_output_tokens;
    char *warning; /* the last one, which is not said again */
};

/* Returns an exit status, which is about stdout and not about the line. */
int answers_write(struct answers *answers, struct line *line);

/* `total` is the number of lines, or 0 while that is not known. */
void answers_show_progress(const struct answers *answers, int64_t total);

/* Gives the totals, and returns the exit status that the lines call for. */
int answers_conclude(const struct answers *answers);

void answers_free(struct answers *answers);
