#include "daemon/request/charge.h"

static size_t counted_bytes(size_t charged_bytes)
{
    return MIN(charged_bytes, TENANT_BYTES_MAX / 2);
}

int request_charge(struct request *request, size_t bytes, struct error *error)
{
    size_t more =
        counted_bytes(request->charged_bytes + bytes) - counted_bytes(request->charged_bytes);
    int r = more ? tenant_check_bytes(request->tenant, more, error) : 0;
    if (r >= 0) {
        request->tenant->held_bytes += more;
        request->charged_bytes += bytes;
    }
    return r;
}

void request_refund(struct request *request, size_t bytes)
{
    request->tenant->held_bytes -=
        counted_bytes(request->charged_bytes) - counted_bytes(request->charged_bytes - bytes);
    request->charged_bytes -= bytes;
    request->freed_bytes += bytes;
}
