/* The paths of the daemon's Unix sockets. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/error.h"

#define ADDRESS_VARIABLE "KVSERVED_SOCKET"
#define ADDRESS_SHARED "/run/kvserved/kvserved.sock"
#define ADDRESS_USERS "/run/kvserved/users"

enum { ADDRESS_SYSTEM_MAX = 3 };

/* Fails if the path is too long for a socket. */
int address_from_path(const char *path, struct sockaddr_un *out, struct error *error);

/*
 * The private daemon's socket: in $XDG_RUNTIME_DIR, or else in /tmp/kvserved-UID, which is created
 * if missing. Fails if another user could have put a socket in that folder.
 */
int address_of_user(struct sockaddr_un *out, struct error *error);

/*
 * Lists the system service's existing sockets for this user, and returns their number. The order is
 * kvserved@NAME.socket, kvserved@UID.socket, then the shared socket. Any may be stale.
 */
int address_of_system(struct sockaddr_un out[ADDRESS_SYSTEM_MAX]);
