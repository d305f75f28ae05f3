#include "libkv/selftest/random_block.h"

#include "kernels/formats/minifloat.h"
#include "kernels/formats/nibble.h"

static const float nvfp4_factor = 0.003F;

static void put_half(uint8_t *bytes, float value)
{
    uint16_t half = f16_from_f32(value);
    memcpy(bytes, &half, sizeof half);
}

/* About the largest that an integer gets, once it is multiplied by a usual group scale. */
static float usual_range(enum format format)
{
    struct block_shape shape = format_shape(format);
    float level =
        (float)(format_is_nibble(format) ? format_levels(format).max : 1 << (shape.bits - 1));
    if (shape.block < QUANT_BLOCK_MAX)
        return level;
    if (!format_is_nibble(format))
        return level * (format == FORMAT_Q6_K ? 74.0F : 50.0F);
    return level * format_unit(format) * (format >= FORMAT_IQ1_M || shape.has_min ? 10.0F : 20.0F);
}

void random_block_scale(enum format format, uint8_t *block, float radius)
{
    struct block_shape shape = format_shape(format);
    float scale = radius / usual_range(format), middle = (float)((1ULL << shape.bits) - 1) / 2;
    switch (format) {
    case FORMAT_MXFP4:
        block[0] = (uint8_t)((f32_to_bits(scale) >> 23) + 1);
        break;
    case FORMAT_NVFP4:
        block[0] = minifloat_encode(E4M3, 2 * scale / nvfp4_factor);
        block[1] = block[0] ^ (block[1] & 7);
        break;
    case FORMAT_IQ1_M:
        for (int i = 0; i < 4; i++)
            block[49 + 2 * i] =
                (uint8_t)((block[49 + 2 * i] & 15) | f16_from_f32(scale) >> 4 * i << 4);
        break;
    case FORMAT_Q2_K:
    case FORMAT_Q3_K:
    case FORMAT_Q6_K:
        block += shape.block_bytes - 2 * (1 + shape.has_min);
        __attribute__((fallthrough));
    default:
        put_half(block, scale);
        if (shape.has_min) /* A block of 32 stores an offset, which is minus the min. */
            put_half(block + 2, scale * (shape.block == Q8_BLOCK ? -middle : middle));
    }
}

struct tensor random_block_tensor(const void *data, enum format format, int n_rows, int n_columns)
{
    struct tensor tensor = {data, format, .n_rows = n_rows, .n_columns = n_columns};
    if (format == FORMAT_NVFP4)
        tensor.scales =
            (struct tensor_scales){&nvfp4_factor, FORMAT_F32, n_rows, n_rows, n_columns, 0};
    return tensor;
}
