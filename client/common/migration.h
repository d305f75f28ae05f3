/*
 * Migrates a user's sessions from their private store to the system service. Once the service is
 * installed no private daemon starts, so those sessions would otherwise be unreachable.
 */
#pragma once

#include "client/common/cli.h"

/*
 * Call this before using sessions. If the command would reach the service without naming a socket,
 * it moves every private session there. It also deletes chat's obsolete history file, which may
 * hold text that the user has since removed.
 *
 * `names` are the sessions that the command needs, with NULL for the most recent. The call fails
 * only if one of them may have been left behind. `timeout_ms` is from --timeout, or 0. Returns an
 * exit status.
 */
int migrate_sessions(const struct cli *cli, int64_t timeout_ms, const char *const *names,
                     size_t n_names);
