/*
 * What kvctl puts in order before it uses sessions. Once the system service is installed, no
 * private daemon starts, so the sessions of the user's private store are moved to the service.
 */
#pragma once

#include "client/common/cli.h"

/*
 * Moves every private session, if the command would reach the service without naming a socket, and
 * removes the file in which earlier releases kept chat's history. `names` are the sessions that the
 * command needs, where NULL is the one that was last used; it fails only if one of them may have
 * been left behind. `timeout_ms` is that of --timeout, or 0. Returns an exit status.
 */
int handover_sessions(const struct cli *cli, int64_t timeout_ms, const char *const *names,
                      size_t n_names);
