#include "common/base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/buf.h"

struct unit {
    const char *suffix;
    double factor;
};

int units_parse_integer(const char *text, int64_t min, int64_t max, int64_t *out,
                        struct error *error)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end > text && *end == '.') /* 3.0 is whole too. */
        end += 1 + strspn(end + 1, "0");
    if (end == text || *end || errno || value < min || value > max)
        return error_set(error, EINVAL, "'%s' is not a whole number from %" PRId64 " to %" PRId64,
                         text, min, max);
    *out = value;
    return 0;
}

int units_parse_number(const char *text, double min, double max, double *out, struct error *error)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= min && value <= max))
        return error_set(error, EINVAL, "'%s' is not a number from %g to %g", text, min, max);
    *out = value;
    return 0;
}

/* Parses a number with one of the suffixes in `units`, and scales it. Negative on failure. */
static double parse_quantity(const char *text, const struct unit *units, size_t n_units)
{
    char *suffix;
    double value = strtod(text, &suffix);
    if (suffix == text)
        return -1;
    suffix += strspn(suffix, " ");
    for (size_t i = 0; i < n_units; i++)
        if (strcasecmp(suffix, units[i].suffix) == 0 && value * units[i].factor < 0x1p53)
            return value * units[i].factor;
    return -1;
}

int units_parse_size(const char *text, uint64_t whole, uint64_t *bytes, struct error *error)
{
    const struct unit units[] = {
        {"", 1},       {"B", 1},       {"%", (double)whole / 100},
        {"K", 0x1p10}, {"KB", 0x1p10}, {"KiB", 0x1p10},
        {"M", 0x1p20}, {"MB", 0x1p20}, {"MiB", 0x1p20},
        {"G", 0x1p30}, {"GB", 0x1p30}, {"GiB", 0x1p30},
        {"T", 0x1p40}, {"TB", 0x1p40}, {"TiB", 0x1p40},
    };
    double value = parse_quantity(text, units, ARRAY_SIZE(units));
    if (value < 0)
        return error_set(error, EINVAL, "'%s' is not a size such as 512M, 4G or 60%%", text);
    *bytes = (uint64_t)value;
    return 0;
}

int units_parse_duration(const char *text, int64_t *ms, struct error *error)
{
    static const struct unit units[] = {
        {"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"min", 60e3}, {"h", 3600e3}, {"d", 86400e3},
    };
    double value = parse_quantity(text, units, ARRAY_SIZE(units));
    if (value < 0)
        return error_set(error, EINVAL, "'%s' is not a duration such as 30s, 5m or 2h", text);
    *ms = (int64_t)ceil(value);
    return 0;
}

int units_parse_choice(const char *text, const char *const *names, struct error *error)
{
    CLEANUP(buf_free) struct buf list = {0};
    for (int i = 0; names[i]; i++) {
        if (strcasecmp(text, names[i]) == 0)
            return i;
        buf_printf(&list, "%s%s", i == 0 ? "" : names[i + 1] ? ", " : " or ", names[i]);
    }
    return error_set(error, EINVAL, "'%s' is not %s", text, buf_string(&list));
}

struct size_text units_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit && value < 100, value, names[unit]);
    return out;
}
