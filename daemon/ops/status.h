/* The part of `status` that `cache_list` reports too. */
#pragma once

#include "common/wire/writer.h"
#include "libkv/engine/engine.h"

void status_write_tiers(struct writer *writer, const struct engine_status *status);
