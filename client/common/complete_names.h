/*
 * Lists models, sessions and pins for completion. These functions ignore errors and never start a
 * daemon, even through socket activation. If the daemon is slow, they exit with status 0.
 */
#pragma once

#include "client/common/cli.h"

typedef void names_visitor(const char *name, const char *description, void *context);

void names_of_models(const struct cli *cli, names_visitor *visit, void *context);
void names_of_sessions(const struct cli *cli, names_visitor *visit, void *context);
void names_of_pins(const struct cli *cli, names_visitor *visit, void *context);
