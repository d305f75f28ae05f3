/* kvctl bench: measures the daemon or loads saved runs, and writes the results. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#include "client/common/json.h"
#include "client/kvctl/bench/chart.h"
#include "client/kvctl/bench/compare.h"
#include "client/kvctl/bench/results.h"
#include "client/kvctl/bench/summary.h"
#include "client/kvctl/bench/sweep.h"
#include "client/kvctl/commands.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

/* The results in each output format. */
struct outputs {
    struct json_object *json;
    struct buf text, chart;
};

static void outputs_free(struct outputs *outputs)
{
    json_object_put(outputs->json);
    buf_free(&outputs->text);
    buf_free(&outputs->chart);
}

static int fail_to_write(const char *path, int code)
{
    return output_fail(EXIT_FAILURE, "cannot write %s: %s", path, strerror(code));
}

/* Checks that `path` is writable before a long run, without touching the file. */
static int check_path(const char *path)
{
    if (!path)
        return 0;
    if (!*path || strcmp(path, "-") == 0)
        return output_fail(EXIT_USAGE, "--output and --svg need the name of a file");
    if (file_is_folder(path) || path[strlen(path) - 1] == '/')
        return fail_to_write(path, EISDIR);
    CLEANUP(freep) char *copy = xstrdup(path);
    if (access(path, W_OK) == 0 || (errno == ENOENT && access(dirname(copy), W_OK | X_OK) == 0))
        return 0;
    return fail_to_write(path, errno);
}

static int save(const char *path, const struct buf *bytes)
{
    if (!path)
        return 0;
    CLEANUP(closep) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    int r = fd < 0 ? -errno : file_write_all(fd, bytes->data, bytes->size);
    return r < 0 ? fail_to_write(path, -r) : 0;
}

/* Files are written first, since stdout may raise SIGPIPE. A failure does not skip the rest. */
static int write_outputs(const struct cli *cli, const struct options *options,
                         const struct outputs *outputs)
{
    CLEANUP(buf_free) struct buf json = {0};
    json_append(&json, outputs->json, JSON_COMPACT);
    buf_add_string(&json, "\n");
    int status = save(options->json_path, &json);
    status |= save(options->svg_path, &outputs->chart);
    return status | output_buf(cli->json ? &json : &outputs->text);
}

static int write_run(const struct cli *cli, const struct options *options, struct outputs *outputs)
{
    summary_format(outputs->json, &outputs->text);
    if (options->svg_path)
        chart_run(outputs->json, &outputs->chart);
    return write_outputs(cli, options, outputs);
}

static int run(const struct cli *cli, const struct options *options)
{
    CLEANUP(outputs_free) struct outputs outputs = {0};
    int status = sweep_run(cli, options, &outputs.json);
    int write_status = outputs.json ? write_run(cli, options, &outputs) : 0;
    sweep_release_signals();
    return status ?: write_status;
}

static int show(const struct cli *cli, const struct options *options)
{
    CLEANUP(outputs_free) struct outputs outputs = {0};
    return results_load(cli, cli->operands[1], &outputs.json) ?: write_run(cli, options, &outputs);
}

static int compare(const struct cli *cli, const struct options *options)
{
    CLEANUP(json_object_putp) struct json_object *old = NULL;
    CLEANUP(json_object_putp) struct json_object *new = NULL;
    int status =
        results_load(cli, cli->operands[1], &old) ?: results_load(cli, cli->operands[2], &new);
    if (status)
        return status;
    CLEANUP(outputs_free) struct outputs outputs = {.json = compare_runs(old, new)};
    if (!results_at(outputs.json, 0))
        return output_fail(EXIT_FAILURE, "%s and %s measured no cell in common", cli->operands[1],
                           cli->operands[2]);
    compare_format(outputs.json, &outputs.text);
    if (options->svg_path)
        chart_comparison(old, new, &outputs.chart);
    return write_outputs(cli, options, &outputs);
}

int bench_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&bench_usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(options_free) struct options options;
    if ((status = options_read(&cli, &options)) || (status = check_path(options.json_path)) ||
        (status = check_path(options.svg_path)))
        return status;
    return options.action == ACTION_RUN    ? run(&cli, &options)
           : options.action == ACTION_SHOW ? show(&cli, &options)
                                           : compare(&cli, &options);
}
