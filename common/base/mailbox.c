#include "common/base/mailbox.h"

#include <poll.h>
#include <sys/eventfd.h>

int mailbox_init(struct mailbox *mailbox, struct error *error)
{
    pthread_mutex_init(&mailbox->lock, NULL);
    list_init(&mailbox->messages);
    mailbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return mailbox->fd < 0 ? error_errno(error, "cannot make an eventfd") : 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
    closep(&mailbox->fd);
    pthread_mutex_destroy(&mailbox->lock);
}

void mailbox_post(struct mailbox *mailbox, struct list *link)
{
    struct list one;
    list_init(&one);
    list_insert_before(&one, link);
    mailbox_post_all(mailbox, &one);
}

void mailbox_post_all(struct mailbox *mailbox, struct list *messages)
{
    if (list_empty(messages))
        return;
    pthread_mutex_lock(&mailbox->lock);
    if (list_empty(&mailbox->messages))
        eventfd_write(mailbox->fd, 1);
    list_splice(&mailbox->messages, messages);
    pthread_mutex_unlock(&mailbox->lock);
}

void mailbox_take(struct mailbox *mailbox, bool wait, struct list *out)
{
    while (wait && poll(&(struct pollfd){.fd = mailbox->fd, .events = POLLIN}, 1, -1) < 1)
        continue;
    pthread_mutex_lock(&mailbox->lock);
    eventfd_t count;
    if (!list_empty(&mailbox->messages))
        eventfd_read(mailbox->fd, &count);
    list_splice(out, &mailbox->messages);
    pthread_mutex_unlock(&mailbox->lock);
}
