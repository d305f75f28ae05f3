/* What the fuzz targets share. Each is linked with libFuzzer, or else with replay.c. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"
#include "common/base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Whether `result` is a success. A failure must have its sentence, which is then cleared. */
bool fuzz_passed(int result, struct error *error);

bool fuzz_is_utf8(const char *text, size_t size);

struct part {
    const char *bytes;
    size_t size;
};

/* An input that stands for several files has this byte, ASCII's file separator, between them. */
enum { FUZZ_SEPARATOR = 0x1c };

/* Takes the next part off `rest`. Once none is left, they are empty. */
struct part fuzz_take(struct part *rest);

/* A folder of this process's own, which is removed when it exits. */
const char *fuzz_folder(void);

/* Replaces the file `name` in that folder or, if the part is empty, removes it. */
void fuzz_write(const char *name, struct part part);
