/* Helpers for the fuzz targets. A target is linked with either libFuzzer or replay.c. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Whether `result` is a success. A failure must have a UTF-8 message, which is then cleared. */
bool fuzz_passed(int result, struct error *error);

bool fuzz_is_utf8(const char *text, size_t size);

struct part {
    const char *bytes;
    size_t size;
};

/* Splits one input into parts, for a target that needs several files. ASCII's file separator. */
enum { FUZZ_SEPARATOR = 0x1c };

/* Removes the next part from `rest` and returns it. After the last, it returns empty parts. */
struct part fuzz_take(struct part *rest);

/* A temporary folder for this process, which is removed when it exits. */
const char *fuzz_folder(void);

/* Replaces the file `name` in fuzz_folder() or, if the part is empty, removes it. */
void fuzz_write(const char *name, struct part part);
