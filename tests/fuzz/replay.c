/*
 * A main that runs a target on each named file, printing the name first. This object is in a static
 * library, so the linker leaves it out when libFuzzer supplies main.
 */
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct error error;
        CLEANUP(buf_free) struct buf file = {0};
        puts(argv[i]);
        fflush(stdout);
        REQUIRE(file_read(argv[i], 1 << 24, &file, &error) >= 0);
        /* A copy of the exact size, so that a sanitizer sees a read past the end. */
        CLEANUP(freep) uint8_t *data = xmalloc(file.size);
        memcpy(data, buf_string(&file), file.size);
        LLVMFuzzerTestOneInput(data, file.size);
    }
    return 0;
}
