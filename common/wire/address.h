/* Where sockets are. */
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
 * The user's own socket: in $XDG_RUNTIME_DIR, or else in /tmp/kvserved-UID, which this makes. Fails
 * if another user could have put a socket in that folder.
 */
int address_of_user(struct sockaddr_un *out, struct error *error);

/*
 * Counts the system service's sockets for this user that exist, and gives them best first: those of
 * kvserved@NAME.socket and kvserved@UID.socket, then the shared one. Any of them may be dead.
 */
int address_of_system(struct sockaddr_un out[ADDRESS_SYSTEM_MAX]);
