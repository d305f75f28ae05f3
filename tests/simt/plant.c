/* Runs a kernel with the fault that the argument names, and prints whether its result is right. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/base/macros.h"
#include "tests/simt/samples.h"

enum { N = SAMPLES_N_THREADS };

static const char *const names[] = {
    [FAULT_NONE] = "none",
    [FAULT_NO_BARRIER] = "no-barrier",
    [FAULT_NO_WARP_BARRIER] = "no-warp-barrier",
    [FAULT_NO_WAIT] = "no-wait",
    [FAULT_NO_COMMIT] = "no-commit",
    [FAULT_DIVERGENT_BARRIER] = "divergent-barrier",
    [FAULT_DIVERGENT_WARP] = "divergent-warp",
    [FAULT_MISALIGNED_COPY] = "misaligned-copy",
    [FAULT_MISALIGNED_MATRIX] = "misaligned-matrix",
    [FAULT_STATIC_OVERRUN] = "static-overrun",
    [FAULT_DYNAMIC_OVERRUN] = "dynamic-overrun",
    [FAULT_GLOBAL_OVERRUN] = "global-overrun",
    [FAULT_GLOBAL_OVERREAD] = "global-overread",
};

static void check(cudaError_t error)
{
    if (error) {
        printf("%s\n", cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    bool host_read = argc == 2 && strcmp(argv[1], "host-read") == 0;
    enum samples_fault fault = FAULT_NONE;
    while (argc == 2 && !host_read && fault < ARRAY_SIZE(names) &&
           strcmp(argv[1], names[fault]) != 0)
        fault++;
    if (argc != 2 || fault == ARRAY_SIZE(names)) {
        fprintf(stderr, "usage: plant FAULT\n");
        return 2;
    }

    float values[N];
    for (int i = 0; i < N; i++)
        values[i] = i + 1;
    cudaStream_t stream;
    void *in, *out;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&in, sizeof values));
    check(cudaMalloc(&out, sizeof values));
    check(cudaMemcpyAsync(in, values, sizeof values, cudaMemcpyHostToDevice, stream));
    check(samples_rotate(stream, fault, in, out));
    check(cudaMemcpyAsync(values, out, sizeof values, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));

    const float *result = host_read ? out : values;
    bool right = true;
    for (int i = 0; i < N; i++)
        right &= result[i] == ((i ^ 1) + 32) % N + 1;
    puts(right ? "right" : "wrong");
    return 0;
}
