/* Fuzzes the families' keys. The input's parts are config.json and generation_config.json. */
#include "libkv/model/model.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct part input = {(const char *)data, size};
    fuzz_write("config.json", fuzz_take(&input));
    fuzz_write("generation_config.json", input);

    CLEANUP(model_close_weights) struct model_weights outline = {0};
    struct hparams hparams;
    struct error error = {0};
    if (!fuzz_passed(model_open_outline(fuzz_folder(), &hparams, &outline, &error), &error))
        return 0;
    /* The program counts only the layers that have a KV cache of their own. */
    REQUIRE(outline.program.n_layers >= 1 && outline.program.n_layers <= hparams.n_layers);
    REQUIRE(hparams.context >= 2);
    return 0;
}
