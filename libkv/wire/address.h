/* Where sockets are. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

#define ADDRESS_VARIABLE "KVSERVED_SOCKET"
#define ADDRESS_SYSTEM "/run/kvserved/kvserved.sock"

/* Fails if the path is too long for a socket. */
int address_from_path(const char *path, struct sockaddr_un *out, struct error *error);

/*
 * The user's own socket: in $XDG_RUNTIME_DIR, or else in /tmp/kvserved-UID, which this makes. Fails
 * if another user could have put a socket in that folder.
 */
int address_of_user(struct sockaddr_un *out, struct error *error);
