/* The top of the daemon: builds its layers, wires them together, and runs the event loop. */
#pragma once

#include "daemon/core/compute.h"

/* Serves until told to stop, and returns the exit status. A reload parses `argv` again. */
int server_run(const struct options *options, const struct compute *compute, int argc, char **argv);
