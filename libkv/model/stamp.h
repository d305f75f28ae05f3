/* Noticing that a model's files have changed, without reading them. */
#pragma once

#include <stdint.h>

/* A hash of the inodes, sizes and change times of the files of the model at `path`. */
uint64_t model_stamp(const char *path);
