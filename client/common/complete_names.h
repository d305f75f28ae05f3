/*
 * The names of what exists, for completion. These say nothing of failure, and never start a daemon,
 * not even through systemd. If one is slow to answer, they end the program with status 0.
 */
#pragma once

#include "client/common/cli.h"

typedef void names_visitor(const char *name, const char *description, void *context);

void names_of_models(const struct cli *cli, names_visitor *visit, void *context);
void names_of_sessions(const struct cli *cli, names_visitor *visit, void *context);
void names_of_pins(const struct cli *cli, names_visitor *visit, void *context);
