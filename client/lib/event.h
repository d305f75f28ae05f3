/* The private definition of kvc_event. */
#pragma once

#include "client/lib/kvclient.h"
#include "common/base/list.h"
#include "common/wire/frame.h"

struct kvc_event {
    struct list link;
    struct frame frame;
    char bytes[];
};

/* Makes an event from a copy of a frame's map. */
int event_parse(const char *bytes, size_t size, kvc_event **out, struct error *error);
