/* Intrusive circular doubly linked lists. An empty head, or an unlinked node, points to itself. */
#pragma once

#include <stdbool.h>

#include "common/base/macros.h"

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

/* With a head as `place`, this appends. */
static inline void list_insert_before(struct list *place, struct list *link)
{
    link->prev = place->prev;
    link->next = place;
    place->prev->next = link;
    place->prev = link;
}

static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Appends all of `from` to `to`, leaving `from` empty. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

static inline void *list_item_at(const struct list *head, const struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

/* The item that contains `link`, or NULL if `link` is the head. */
#define list_item(head, link, type, member) \
    ((type *)list_item_at(head, link, offsetof(type, member)))
#define list_first(head, type, member) list_item(head, (head)->next, type, member)
#define list_last(head, type, member) list_item(head, (head)->prev, type, member)

/* Declares `item` and iterates. The body may remove or free `item`, but no other item. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` make a declaration
#define list_for_each(type, item, head, member)                                          \
    for (type *item = list_first(head, type, member), *item##_next;                      \
         item && (item##_next = list_item(head, item->member.next, type, member), true); \
         item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)
