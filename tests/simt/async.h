/* The copies that each thread has in flight. The rest of this interface is in kernel.h. */
#pragma once

/* Drops the copies of the running thread, which has returned without waiting for them. */
void simt_async_forget(void);
