"""A seeded conversation, and the session operations that take more than one frame."""

import msgpack

SAMPLING = {"temperature": 1, "top_k": 6, "max_tokens": 21, "logprobs": True}


def user(text):
    return {"role": "user", "content": text}


def question(number):
    return f"question {number}: " + "why? " * (3 + 7 * number % 11)


def turn(client, name, number, **keys):
    keys = SAMPLING | {"messages": [user(question(number))], "seed": number} | keys
    return client.generate(session=name, explain=True, **keys)


def talk(client, name, numbers, **keys):
    return [turn(client, name, number, **keys) for number in numbers]


def bits(results):
    """The tokens and the exact logprobs of each result, for bit-for-bit comparison."""
    return [(result["tokens"], [x.hex() for x in result["logprobs"]]) for result in results]


def n_computed(result):
    """The number of tokens that have KV after this turn. The last output token has none."""
    return result["usage"]["prompt_tokens"] + result["usage"]["output_tokens"] - 1


def ok(client, op, **keys):
    result = client.call(op, **keys)
    assert result["event"] == "done", result
    return result


def gather(client, op, key, **keys):
    events = client.events[ok(client, op, **keys)["id"]]
    return [item for event in events if event["event"] == "data" for item in event.get(key, [])]


def messages(client, name):
    return gather(client, "session_show", "messages", session=name)


def names(client):
    return [session["name"] for session in gather(client, "session_list", "sessions")]


def export(client, name, kv=False):
    """Exports a session, as the list of data frames that `import_` takes."""
    events = client.events[ok(client, "session_export", session=name, kv=kv)["id"]]
    data = [event for event in events if event["event"] == "data"]
    return [{k: v for k, v in event.items() if k not in ("id", "event")} for event in data]


def send_data(client, number, pieces):
    for piece in pieces:
        client.send_frame(msgpack.packb({"id": number, "op": "data", **piece}))


def import_(client, name, pieces, **keys):
    number = client.send("session_import", session=name, **keys)
    send_data(client, number, [*pieces, {"last": True}])
    return client.wait(number)


def settle(client):
    """Returns once every page that was queued for saving is on disk. Saves run in order."""
    result = import_(client, "settling", [])
    assert result["event"] == "done", result
    ok(client, "session_rm", session="settling")


def flood(client, n_prompts, size=200, **keys):
    """Fills the cache with distinct prompts."""
    for i in range(n_prompts):
        client.generate(tokens=[i % 256, i // 256] * (size // 2), max_tokens=1, **keys)


def stop(daemon):
    daemon.process.terminate()
    assert daemon.process.wait() == 0
