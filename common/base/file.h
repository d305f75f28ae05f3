/* Reading whole files, making folders, and paths from the environment. Errors name the path. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/buf.h"
#include "common/base/error.h"

/* Reads `fd` to its end, appending to `out`. Over `limit` bytes is -EFBIG. `name` is for errors. */
int file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct error *error);
int file_read(const char *path, size_t limit, struct buf *out, struct error *error);

/*
 * Reads a UTF-8 file into an empty `out`, without its byte-order mark. Fails on invalid UTF-8,
 * giving the offset, and on a Git LFS pointer.
 */
int file_read_text(const char *path, size_t limit, struct buf *out, struct error *error);

/* Fails if `bytes`, the start of the file at `path`, is a Git LFS pointer. */
int file_refuse_lfs(const char *path, const void *bytes, size_t size, struct error *error);

/* Returns 0 or a negative errno. */
int file_write_all(int fd, const void *bytes, size_t size);

/* Like mkdir -p. */
int file_make_folders(const char *path, mode_t mode, struct error *error);

bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* An environment variable's value, or NULL if it is unset or empty. */
const char *file_env(const char *name);

/* An environment variable as a path, with a leading ~ expanded, or NULL. The caller frees. */
char *file_env_path(const char *name);

/* $variable/name, or else ~/fallback/name, as the XDG specification has it. The caller frees. */
char *file_xdg_path(const char *variable, const char *fallback, const char *name);
