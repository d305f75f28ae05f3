/* kvctl metrics: the daemon's counts and histograms, as Prometheus reads them. */
#include "client/common/connect.h"
#include "client/kvctl/commands.h"

static const struct usage usage = {
    "metrics", .summary = "Prints the daemon's metrics, in Prometheus's text format."};

int metrics_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("metrics");
    return connect_print_text(&cli, request);
}
