#include "daemon/sessions/queue.h"

static bool clash(const struct ticket *a, const struct ticket *b)
{
    bool same = !a->names[0] || !b->names[0];
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            same |= a->names[i] && b->names[j] && strcmp(a->names[i], b->names[j]) == 0;
    return same && a->is_pin == b->is_pin;
}

/* A request's first step with its ticket goes to a worker, so it changes no queue meanwhile. */
static void call_if_first(struct ticket *ticket)
{
    const struct list *queue = &ticket->request->tenant->tickets;
    if (!ticket->next || !ticket->names[0] || ticket->request->server->stopping)
        return;
    for (const struct list *link = ticket->link.prev; link != queue; link = link->prev)
        if (clash(CONTAINER_OF(link, struct ticket, link), ticket))
            return;
    TAKE(ticket->next)(ticket->request);
}

void queue_join(struct ticket *ticket)
{
    list_insert_before(&ticket->request->tenant->tickets, &ticket->link);
    call_if_first(ticket);
}

void queue_name(struct ticket *ticket, char *name)
{
    ticket->names[0] = name;
    list_for_each (struct ticket, other, &ticket->request->tenant->tickets, link)
        call_if_first(other);
}

void queue_leave(struct ticket *ticket)
{
    if (!ticket->request)
        return;
    list_remove(&ticket->link);
    list_for_each (struct ticket, other, &ticket->request->tenant->tickets, link)
        if (clash(ticket, other))
            call_if_first(other);
    free(ticket->names[0]);
    free(ticket->names[1]);
    *ticket = (struct ticket){0};
}

const char *queue_last_used(const struct tenant *tenant)
{
    const char *name = NULL;
    list_for_each (struct ticket, ticket, &tenant->tickets, link)
        if (ticket->is_use)
            name = ticket->names[1] ?: ticket->names[0] ?: name;
    return name;
}
