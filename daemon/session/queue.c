#include "daemon/session/queue.h"

static bool clash(const struct ticket *a, const struct ticket *b)
{
    for (int i = 0; i < 2 && a->is_pin == b->is_pin; i++)
        for (int j = 0; j < 2; j++)
            if (a->names[i] && b->names[j] && strcmp(a->names[i], b->names[j]) == 0)
                return true;
    return false;
}

static bool is_first(const struct list *queue, const struct ticket *ticket)
{
    for (const struct list *link = ticket->link.prev; link != queue; link = link->prev)
        if (clash(CONTAINER_OF(link, struct ticket, link), ticket))
            return false;
    return true;
}

void queue_join(struct ticket *ticket)
{
    struct list *queue = &ticket->request->server->tickets;
    list_insert_before(queue, &ticket->link);
    if (is_first(queue, ticket))
        TAKE(ticket->next)(ticket->request);
}

/* A request's first step with its ticket goes to a worker, so it changes no queue meanwhile. */
void queue_leave(struct ticket *ticket)
{
    if (!ticket->request)
        return;
    struct server *server = ticket->request->server;
    list_remove(&ticket->link);
    list_for_each (struct ticket, other, &server->tickets, link)
        if (other->next && !server->stopping && clash(ticket, other) &&
            is_first(&server->tickets, other))
            TAKE(other->next)(other->request);
    free(ticket->names[0]);
    free(ticket->names[1]);
}
