/* The output of `kvctl map`: a line on stdout for each input line, and diagnostics on stderr. */
#pragma once

#include "client/kvctl/map/line.h"

struct map_output {
    const struct cli *cli;
    bool on_terminal;
    int64_t start_ns;
    int64_t n_lines, n_failed, n_cut_replies, n_cut_prompts;
    int64_t n_prompt_tokens, n_cached_tokens, n_output_tokens;
    char *warning; /* the latest warning, so that it is not repeated */
};

/* Prints a finished line. The exit status reflects the write, not the line's own failure. */
int map_output_write(struct map_output *output, struct line *line);

/* `total` is the number of lines, or 0 while that is not known. */
void map_output_show_progress(const struct map_output *output, int64_t total);

/* Prints the totals. Returns EXIT_FAILURE if any line failed. */
int map_output_finish(const struct map_output *output);

void map_output_free(struct map_output *output);
