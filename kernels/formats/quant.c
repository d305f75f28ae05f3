#include "kernels/formats/quant.h"

#include "common/base/macros.h"
#include "kernels/formats/nibble.h"

const uint32_t codebooks[] = {
#include "kernels/formats/codebooks.inc"
};

/* Each format's block, as ggml lays it out. f16 fields are little-endian and unaligned. */

struct q8_0 {
    uint8_t scale[2], codes[32];
};

struct q4_0 {
    uint8_t scale[2], low[16];
};

struct q4_1 {
    uint8_t scale[2], offset[2], low[16];
};

struct q5_0 {
    uint8_t scale[2], high[4], low[16];
};

struct q5_1 {
    uint8_t scale[2], offset[2], high[4], low[16];
};

struct k_header {
    uint8_t scale[2], min[2], groups[12];
};

struct q4_k {
    struct k_header header;
    uint8_t low[128];
};

struct q5_k {
    struct k_header header;
    uint8_t high[32], low[128];
};

struct q6_k {
    uint8_t low[128], high[64], scales[16], scale[2];
};

const char *format_name(enum format format)
{
#define ENTRY(id, name) [FORMAT_##id] = (name),
    static const char *const names[N_FORMATS] = {FORMAT_NAMES(ENTRY)};
#undef ENTRY
    return names[format];
}

static uint16_t read_half(const uint8_t bytes[2])
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* Each `run` bytes hold `run` codes in their low nibbles, and the next `run` in the high ones. */
static inline void read_nibbles(const uint8_t *restrict bytes, int run, int n_codes,
                                uint8_t *restrict codes)
{
    for (int start = 0; start < n_codes; start += 2 * run, bytes += run) {
        for (int i = 0; i < run; i++)
            codes[start + i] = bytes[i] & 15;
        for (int i = 0; i < run; i++)
            codes[start + run + i] = bytes[i] >> 4;
    }
}

/*
 * Adds `width` high bits to each code. Byte i of each 32 serves code i of consecutive groups of 32
 * codes, starting from its lowest bits.
 */
static inline void add_high_runs(const uint8_t *restrict bytes, int width, uint8_t *restrict codes)
{
    for (int bit = 0; bit < 8 * width; bit += width, codes += 32)
        for (int i = 0; i < 32; i++)
            codes[i] |= (bytes[bit / 8 * 32 + i] >> bit % 8 & ((1 << width) - 1)) << 4;
}

static void read_five_bits(const uint8_t low[16], const uint8_t high[4], uint8_t *codes)
{
    read_nibbles(low, 16, 32, codes);
    for (int i = 0; i < 32; i++)
        codes[i] |= (high[i / 8] >> i % 8 & 1) << 4;
}

/*
 * Unpacks eight 6-bit scales and eight 6-bit mins from 12 bytes. Bytes 0 to 7 hold the first four
 * of each. The last four have their low nibbles in bytes 8 to 11, and their top two bits in the
 * spare bits of bytes 0 to 7.
 */
static void read_k_header(const struct k_header *header, struct quant_block *out)
{
    const uint8_t *bytes = header->groups;
    out->scale = read_half(header->scale);
    out->min = read_half(header->min);
    for (int i = 0; i < 4; i++) {
        out->scales[i] = (int8_t)(bytes[i] & 63);
        out->mins[i] = bytes[4 + i] & 63;
        out->scales[4 + i] = (int8_t)((bytes[8 + i] & 15) | bytes[i] >> 6 << 4);
        out->mins[4 + i] = bytes[8 + i] >> 4 | bytes[4 + i] >> 6 << 4;
    }
}

static void start_block(struct quant_block *block, uint16_t scale)
{
    block->scale = scale;
    block->min = 0;
    block->factor = 1;
    block->scales[0] = 1;
    block->mins[0] = 1;
}

static void unpack_nibbles(enum format format, const uint8_t *block, struct quant_block *out)
{
    struct block_shape shape = format_shape(format);
    struct codebook codebook = format_codebook(format);
    out->scale = nibble_scale(format, block);
    out->min = shape.has_min ? nibble_min(block) : 0;
    for (int i = 0; i < shape.block / shape.group; i++) {
        out->scales[i] = (int8_t)quant_group_scale(format, nibble_group_scale(format, block, i));
        out->mins[i] = shape.has_min ? nibble_group_min(block, i) : 0;
    }
    for (int first = 0; first < shape.block; first += OCTET) {
        uint32_t octet = nibble_octet(format, block, first / OCTET);
        for (int i = 0; codebook.width && i < OCTET; i += codebook.width) {
            unsigned index = nibble_index(format, block, (first + i) / codebook.width);
            octet |= codebooks[codebook.first + index] << 4 * i;
        }
        for (int i = 0; i < OCTET; i++)
            out->codes[first + i] = octet >> 4 * i & 15;
    }
}

void quant_unpack(enum format format, const void *bytes, struct quant_block *out)
{
    start_block(out, read_half(bytes));
    if (format_is_nibble(format)) {
        unpack_nibbles(format, bytes, out);
    } else if (format == FORMAT_Q8_0) {
        memcpy(out->codes, ((const struct q8_0 *)bytes)->codes, Q8_BLOCK);
        for (int i = 0; i < Q8_BLOCK; i++)
            out->codes[i] ^= 0x80;
    } else if (format == FORMAT_Q4_0) {
        read_nibbles(((const struct q4_0 *)bytes)->low, 16, 32, out->codes);
    } else if (format == FORMAT_Q4_1) {
        const struct q4_1 *in = bytes;
        out->min = read_half(in->offset) ^ 0x8000;
        read_nibbles(in->low, 16, 32, out->codes);
    } else if (format == FORMAT_Q5_0) {
        const struct q5_0 *in = bytes;
        read_five_bits(in->low, in->high, out->codes);
    } else if (format == FORMAT_Q5_1) {
        const struct q5_1 *in = bytes;
        out->min = read_half(in->offset) ^ 0x8000;
        read_five_bits(in->low, in->high, out->codes);
    } else if (format == FORMAT_Q4_K) {
        const struct q4_k *in = bytes;
        read_k_header(&in->header, out);
        read_nibbles(in->low, 32, 256, out->codes);
    } else if (format == FORMAT_Q5_K) {
        const struct q5_k *in = bytes;
        read_k_header(&in->header, out);
        read_nibbles(in->low, 32, 256, out->codes);
        add_high_runs(in->high, 1, out->codes);
    } else {
        const struct q6_k *in = bytes;
        out->scale = read_half(in->scale);
        memcpy(out->scales, in->scales, sizeof in->scales);
        read_nibbles(in->low, 64, 256, out->codes);
        add_high_runs(in->high, 2, out->codes);
    }
}

float quant_scale(enum format format, const struct quant_block *block, int group)
{
    if (format == FORMAT_NVFP4)
        return f16_to_f32(nvfp4_as_f16(block->scale >> 8 * group)) * NVFP4_FROM_F16 * block->factor;
    return format == FORMAT_MXFP4 ? bf16_to_f32(block->scale)
                                  : f16_to_f32(block->scale) * format_unit(format);
}

void quant_decode(enum format format, const struct quant_block *block, int n, float *out)
{
    struct block_shape shape = format_shape(format);
    struct levels levels = format_levels(format);
    int8_t table[16];
    memcpy(table, (uint64_t[]){levels.low, levels.high}, sizeof table);
    bool looks_up = format_is_nibble(format);
    for (int group = 0, i = 0; i < n; group++) {
        float scale = quant_scale(format, block, group) * (float)block->scales[group];
        float min = shape.has_min ? f16_to_f32(block->min) * (float)block->mins[group] : 0;
        for (int end = MIN(n, i + shape.group); i < end; i++)
            out[i] =
                scale * (float)(looks_up ? table[block->codes[i]] : block->codes[i] - shape.zero) -
                min;
    }
}

/* As in ggml, the value of greatest magnitude maps to -8, so that all 16 codes are of use. */
static void encode_q4_0(const float *values, int n, struct quant_block *out)
{
    float extreme = 0;
    for (int i = 0; i < n; i++)
        if (f32_to_bits(fabsf(values[i])) > f32_to_bits(fabsf(extreme)))
            extreme = values[i];
    float scale = extreme / -8, inverse = copysignf(q8_inverse(fabsf(scale)), scale);
    start_block(out, f16_from_f32(scale));
    memset(out->codes, 8, Q8_BLOCK);
    for (int i = 0; i < n && isfinite(scale); i++)
        out->codes[i] = (uint8_t)MIN(15, (int)(values[i] * inverse + 8.5F));
}

void quant_encode(enum format format, const float *values, int n, struct quant_block *out)
{
    if (format == FORMAT_Q4_0) {
        encode_q4_0(values, n, out);
        return;
    }
    start_block(out, f16_from_f32(q8_quantise(values, n, (int8_t *)out->codes)));
    for (int i = 0; i < Q8_BLOCK; i++)
        out->codes[i] ^= 0x80;
}
