/*
 * Sessions as files, in the format that kvctl(1) describes under EXPORTS. Every release must read
 * every earlier version. Memory holds the transcript and one page.
 */
#pragma once

#include "client/common/connect.h"

#define ARCHIVE_FORMAT "kvserved-session"

enum { ARCHIVE_VERSION = 1 };

/* These return exit statuses, and leave the daemon's `done`. A path of "-" is stdout or stdin. */

/* A NULL name is the session that was last used. */
int archive_export(const struct cli *cli, const char *name, bool with_pages, const char *path,
                   kvc_event **done);

/* A NULL name or model is the one in the file. */
int archive_import(const struct cli *cli, const char *name, const char *model, const char *path,
                   kvc_event **done);
