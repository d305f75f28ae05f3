#include "client/kvctl/bench/workload.h"

#include <math.h>

#include "common/base/random.h"

enum { CHAT_TURNS = 4, PRESSURE_REPLIES = 4, SALT_TOKENS = 12 };

/* Independent random streams of one seed. */
enum stream { PROMPT_LENGTHS, REPLY_LENGTHS, ARRIVAL_GAPS, SHARED_TOKENS, OWN_TOKENS };

static int longest_reply(const struct work *work)
{
    int context = work->cell.context;
    if (work->cell.workload == WORK_CHAT)
        return MIN(work->n_reply, context / CHAT_TURNS / 2);
    /* Long replies outgrow the pages that they were admitted with, which forces preemption. */
    int factor = work->cell.workload == WORK_PRESSURE ? PRESSURE_REPLIES : 1;
    return MIN(factor * work->n_reply, context / 2);
}

static int shared_length(const struct work *work)
{
    int n_prompt = work->cell.context - longest_reply(work);
    return work->cell.workload == WORK_PREFIX ? n_prompt - n_prompt / 8 : 0;
}

/*
 * A length from most/8 to `most`, from a low-discrepancy (Weyl) sequence. Even a few such lengths
 * are spread evenly, so cells that finish different numbers of requests still do comparable work.
 */
static int mixed_length(const struct work *work, enum stream stream, int64_t index, int most)
{
    double step = stream == PROMPT_LENGTHS ? 0.6180339887498949 : M_SQRT2;
    double place = fmod(random_unit_at(work->seed, stream) + (double)index * step, 1);
    return (int)ceil(most * (1 + 7 * place) / 8);
}

struct turn workload_turn(const struct work *work, int64_t conversation, int index)
{
    int n_turns = work->cell.workload == WORK_CHAT ? CHAT_TURNS : 1;
    int n_reply = longest_reply(work);
    int n_prompt = work->cell.context * (index + 1) / n_turns - n_reply;
    if (work->cell.workload == WORK_MIXED) {
        n_prompt = mixed_length(work, PROMPT_LENGTHS, conversation, n_prompt);
        n_reply = mixed_length(work, REPLY_LENGTHS, conversation, n_reply);
    }
    return (struct turn){conversation, index, n_prompt, n_reply, index == n_turns - 1};
}

bool workload_uses_cache(const struct work *work)
{
    return cell_shares_prefixes(work->cell) && work->cell.baseline != BASELINE_NO_CACHE;
}

/* A page's key hashes every earlier token, so salting the first tokens changes every key. */
void workload_write_prompt(const struct work *work, struct turn turn, struct tokens *tokens)
{
    uint64_t shared = random_at(work->seed, SHARED_TOKENS);
    uint64_t own = random_at(work->seed, OWN_TOKENS + turn.conversation);
    int n_shared = shared_length(work), n_salted = workload_uses_cache(work) ? SALT_TOKENS : 0;
    for (int i = (int)tokens->n; i < turn.n_prompt; i++) {
        uint64_t source = (i < n_shared ? shared : own) ^ (i < n_salted ? work->salt : 0);
        tokens_add(tokens, (int32_t)(random_at(source, i) % work->n_ids));
    }
}

double workload_interarrival(const struct work *work, int64_t conversation)
{
    double unit = random_unit_at(random_at(work->seed, ARRIVAL_GAPS), conversation);
    return -log1p(-unit);
}

struct kv_demand workload_kv_demand(const struct work *work)
{
    if (work->cell.workload == WORK_MIXED)
        return (struct kv_demand){.n_tokens = MAX(work->cell.context * 9 / 16, 1)}; /* the mean */
    return (struct kv_demand){work->cell.context, shared_length(work)};
}
