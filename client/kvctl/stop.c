/* kvctl stop: ends the daemon, and waits until another could take its place. */
#include <errno.h>

#include "client/common/connect.h"
#include "client/common/json.h"
#include "client/kvctl/commands.h"

static const struct usage usage = {"stop", .summary = "Stops the daemon, if one is running."};

int stop_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(kvc_freep) kvc_client *client = kvc_new();
    int r = kvc_connect(client, cli.socket);
    if (r == -ENOENT || r == -ECONNREFUSED)
        return output_fail(0, "no daemon is running");

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("stop");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    if (r < 0 || (r = kvc_call(client, request, NULL, NULL, &done)) < 0)
        return connect_report(client, r, done);
    for (kvc_event *event; kvc_wait_event(client, -1, &event) > 0;)
        kvc_event_free(event);
    return cli.json ? json_print_event(done) : 0;
}
