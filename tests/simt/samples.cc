#include "tests/simt/samples.cu"
