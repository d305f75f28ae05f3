#include "libkv/sched/follow.h"

#include "libkv/sched/snapshot.h"

/* A binary search, since equal keys mean equal prefixes. */
static int n_shared_pages(const struct sequence *a, const struct sequence *b, int limit)
{
    int low = 0, high = MIN(limit, b->n_keys);
    while (low < high) {
        int middle = DIV_UP(low + high, 2);
        if (key_equal(&a->keys[middle - 1], &b->keys[middle - 1]))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* Whether `leader` has yet to reach the boundary, and `seq` could use a snapshot of its there. */
static bool may_lead(const struct sequence *leader, const struct sequence *seq, int boundary)
{
    return leader->groups->phase >= GROUPS_LOADING && boundary > leader->groups->boundary &&
           boundary * PAGE_TOKENS > leader->n_computed &&
           (leader->account == seq->account || leader->chain.n_public == CHAIN_PUBLIC);
}

int follow_request_snapshot(const struct scheduler *s, const struct sequence *seq)
{
    const struct sequence *leader = NULL;
    int resume = seq->groups->resume, end = resume;
    list_for_each (struct sequence, other, &s->running, link) {
        int n = n_shared_pages(seq, other, sequence_n_reusable(seq) / PAGE_TOKENS);
        if (n > end && may_lead(other, seq, n)) {
            leader = other;
            end = n;
        }
    }
    if (!leader)
        return 0;
    uint8_t *marks = leader->groups->marks;
    for (int boundary = end; boundary > MAX(end - BRANCH_PAGES_MIN, resume); boundary--)
        if (marks[boundary] & MARKS_WANTED && may_lead(leader, seq, boundary))
            return boundary;
    /* A public snapshot would show every tenant where this one's prompt branches. */
    if (end - resume < BRANCH_PAGES_MIN || leader->account != seq->account)
        return 0;
    marks[end] |= MARK_BRANCH;
    return end;
}

struct sequence *follow_leader(const struct scheduler *s, const struct sequence *seq)
{
    int boundary = seq->groups->awaited;
    list_for_each (struct sequence, other, &s->running, link)
        if (other->n_keys >= boundary && may_lead(other, seq, boundary) &&
            other->groups->marks[boundary] & MARKS_WANTED &&
            key_equal(&other->keys[boundary - 1], &seq->keys[boundary - 1]))
            return other;
    return NULL;
}
