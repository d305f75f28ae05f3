/* Runs the blocks of a grid one after another, with a fibre for each thread. */
#pragma once

#include "tests/simt/kernel.h"

enum { SIMT_MAX_THREADS = 1024, SIMT_DEFAULT_SHARED = 48 << 10, SIMT_MAX_SHARED = 99 << 10 };

void simt_block_run_all(const struct simt_launch *launch, const void *closure);

/*
 * 0 or 1, alternating at each synchronisation of a warp, for double buffering. A lane is at most
 * one synchronisation ahead of the others, so what it leaves in this turn's buffer stays until all
 * have read it.
 */
unsigned simt_block_turn(void);

/* Waits for the warp's lanes, except those that have returned. Returns a mask of the arrivals. */
uint32_t simt_block_sync_warp(struct simt_site site);

/* Aborts, naming the running thread. */
_Noreturn void simt_block_abort(const char *format, ...) __attribute__((format(printf, 1, 2)));
