/*
 * Prints this machine's peak rates per second on the given number of threads: bytes read from
 * memory, int8 multiply-adds and float multiply-adds. limits.py compiles it with -march=native.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/clock.h"

#if defined(__AVX512VNNI__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define DOT(sum, a, b) (vi) _mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b))
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define DOT(sum, a, b) (vi) _mm256_maddubs_epi16((__m256i)(sum), (__m256i)(b))
#else
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define DOT(sum, a, b) vdotq_s32(sum, (int8x16_t)(a), (int8x16_t)(b))
#endif

typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef float vf __attribute__((vector_size(VECTOR_BYTES)));

enum { MEMORY_BYTES = 1 << 30, N_CHAINS = 12, N_ROUNDS = 1 << 23, N_TRIES = 9, THREADS_MAX = 256 };

/* One thread's work. Storing `result` keeps the compiler from dropping the work. */
struct share {
    const vi *memory;
    size_t n_vectors;
    double amount;
    volatile int result;
};

static void *read_memory(void *argument)
{
    struct share *share = argument;
    size_t half = share->n_vectors / 2; /* Two streams are read faster than one. */
    vi sum = {0};
    for (size_t i = 0; i < half; i++)
        sum += share->memory[i] ^ share->memory[half + i];
    for (size_t lane = 0; lane < sizeof sum / sizeof sum[0]; lane++)
        share->result ^= sum[lane];
    share->amount = (double)(2 * half * sizeof sum);
    return NULL;
}

/* Runs N_CHAINS independent accumulators, enough to hide the latency of each instruction. */
#define DEFINE_CHAINS(name, type, per_vector, step)                                       \
    static void *name(void *argument)                                                     \
    {                                                                                     \
        struct share *share = argument;                                                   \
        type sums[N_CHAINS], x = (type)share->memory[0];                                  \
        memcpy(sums, share->memory, sizeof sums);                                         \
        for (int n = 0; n < N_ROUNDS; n++)                                                \
            _Pragma("GCC unroll 12") for (int i = 0; i < N_CHAINS; i++) sums[i] = (step); \
        _Pragma("GCC unroll 12") for (int i = 0; i < N_CHAINS; i++) x += sums[i];         \
        for (size_t lane = 0; lane < sizeof x / sizeof x[0]; lane++)                      \
            share->result ^= x[lane] > 0;                                                 \
        share->amount = (double)N_ROUNDS * N_CHAINS * (per_vector);                       \
        return NULL;                                                                      \
    }

DEFINE_CHAINS(multiply_bytes, vi, VECTOR_BYTES, DOT(sums[i], x, x))
DEFINE_CHAINS(multiply_floats, vf, VECTOR_BYTES / 4.0, sums[i] * x + x)

static double best_rate(void *(*work)(void *), const vi *memory, int n_threads)
{
    size_t n_vectors = MEMORY_BYTES / sizeof *memory / n_threads;
    double best = 0;
    for (int try = 0; try < N_TRIES; try++) {
        pthread_t threads[THREADS_MAX];
        struct share shares[THREADS_MAX];
        int64_t start = clock_ns();
        for (int i = 0; i < n_threads; i++) {
            shares[i] = (struct share){.memory = memory + i * n_vectors, .n_vectors = n_vectors};
            if (pthread_create(&threads[i], NULL, work, &shares[i]))
                abort();
        }
        for (int i = 0; i < n_threads; i++)
            pthread_join(threads[i], NULL);
        double rate = n_threads * shares->amount * NS_PER_S / (double)(clock_ns() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int argc, char **argv)
{
    long n_threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (n_threads < 1 || n_threads > THREADS_MAX) {
        fprintf(stderr, "usage: limits THREADS\n");
        return 2;
    }
    vi *memory = aligned_alloc(2 << 20, MEMORY_BYTES);
    if (!memory)
        abort();
    madvise(memory, MEMORY_BYTES, MADV_HUGEPAGE);
    memset(memory, 0x3e, MEMORY_BYTES);
    printf("%g ", best_rate(read_memory, memory, (int)n_threads));
    printf("%g ", best_rate(multiply_bytes, memory, (int)n_threads));
    printf("%g\n", best_rate(multiply_floats, memory, (int)n_threads));
    free(memory);
    return 0;
}
