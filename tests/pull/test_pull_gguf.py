"""`kvctl pull OWNER/NAME:TAG`, and finding GGUF files in the Hugging Face cache."""

import json
import os
import re
from functools import cache
from pathlib import Path

import pytest

from support import gguf_files
from support.mock_hub import Reply, answer, corrupt, drop_after, etag_of, set_headers
from support.paths import SOURCE
from support.puller import FILES, GGUF_CONTENT, GGUF_PARTS, MODEL

pytest_plugins = ["support.puller", "support.machine"]

SPLIT = [f"Q6_K/tiny-Q6_K-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
USUAL = [
    "README.md",
    "imatrix-Q5_0.gguf",
    "mmproj-tiny-F16.gguf",
    "mmproj-tiny-F32.gguf",
    "tiny-BF16.gguf",
    "tiny-IQ4_KS.gguf",
    "tiny-Q4_K_M.gguf",
    "tiny-Q4_K_S.gguf",
    "tiny-Q8_0.gguf",
    *SPLIT,
]
FORMAT_H = (SOURCE / "kernels/formats/format.h").read_text()
FORMATS = re.findall(r"^    FORMAT_(\w+),$", FORMAT_H, re.M)
CHOICES = "Q6_K, BF16, IQ4_KS, Q4_K_M, Q4_K_S, Q8_0"


@cache
def content(name):
    """A valid GGUF model, whose bytes differ for each name."""
    return gguf_files.encode(GGUF_PARTS[0] | {"general.name": name}, GGUF_PARTS[1])


def offer(hub, names, revision="main"):
    return hub.push(MODEL, {name: content(name) for name in names}, revision)


def pull(user, tag, **options):
    """Pulls a tag, and returns the chosen file's path within the repository."""
    user.run("--json", MODEL + tag, **options)
    user.result = json.loads(user.out)
    return str(Path(user.result["file"]).relative_to(user.result["folder"]))


def fetched(hub):
    return [name for name, _ in hub.bodies]


# Choosing


@pytest.mark.parametrize(
    ("tag", "wanted", "others"),
    [
        ("Q4_K_M", "tiny-Q4_K_M.gguf", USUAL),
        ("q4_k_m", "tiny.Q4_K_M.gguf", ["tiny.Q4_K.gguf"]),
        ("Q4_K", "tiny.q4_k.GGUF", ["tiny.Q4_K_M.gguf", "tiny.IQ4_K.gguf"]),
        ("F16", "tiny-f16.gguf", [*USUAL, "tiny-F16.Q8_0.gguf"]),
        ("F16", "tiny-fp16.gguf", ["tiny-bf16.gguf"]),
        ("Q4_0", "tiny_q4_0_imat.gguf", ["tiny-Q4_0_4_4.gguf"]),
        ("Q8_0", "Q8_0/model.gguf", ["Q4_0/model.gguf"]),
        ("Q4_K_M", "tiny-Q4_K_M.gguf", ["tiny-UD-Q4_K_M.gguf"]),
        ("UD-Q4_K_M", "tiny-UD-Q4_K_M.gguf", ["tiny-Q4_K_M.gguf"]),
        ("Q8_K_XL", "tiny-UD-Q8_K_XL.gguf", USUAL),
        ("Q8_0", "t-q8_0.gguf", ["t-q8_0-00001-of-00002.gguf", "t-q8_0-00002-of-00002.gguf"]),
        ("7b-q4_k", "t-7B-Q4_K.gguf", ["t-7B-Q4_K_M.gguf", "t-17B-Q4_K.gguf"]),
        ("q4", "Phi-3-mini-4k-q4.gguf", ["Phi-3-mini-4k-fp16.gguf"]),
        ("Q8_0", "a b/c (1)#?%+/d-Q8_0.gguf", []),
        ("b/t-Q8_0.gguf", "b/t-Q8_0.gguf", ["a/t-Q8_0.gguf"]),
        ("latest", "tiny-Q4_K_M.gguf", USUAL),
    ],
)
def test_a_tag_picks_one_file_online_and_off(hub, user, tag, wanted, others):
    offer(hub, [*others, wanted])
    assert pull(user, f":{tag}") == wanted
    assert fetched(hub) == [wanted]
    assert Path(user.result["file"]).read_bytes() == content(wanted)

    snapshot = Path(user.result["folder"])
    for name in set(others) - {wanted}:
        (snapshot / name).parent.mkdir(exist_ok=True)
        (snapshot / name).write_bytes(content(name))
    assert pull(user, f":{tag}", env={"HF_HUB_OFFLINE": "1"}) == wanted


@pytest.mark.parametrize(
    ("tag", "names", "words"),
    [
        (":Q4_K", USUAL, f"no GGUF file for 'Q4_K', only {CHOICES}"),
        (":F16", USUAL, "no GGUF file for 'F16'"),
        (":Q5_0", USUAL, "no GGUF file for 'Q5_0'"),
        (":mmproj-tiny-F16.gguf", USUAL, "not a model"),
        (":absent.gguf", USUAL, "it has no absent.gguf"),
        (":Q8_0", ["a-Q8_0.gguf", "b-Q8_0.gguf", "a-F16.gguf"], "place: a-Q8_0.gguf, b-Q8_0.gguf"),
        ("", ["a-Q8_0.gguf", "b-Q8_0.gguf", "a-F16.gguf"], "F16, a-Q8_0.gguf, b-Q8_0.gguf"),
        ("", ["a.gguf", "b.gguf"], "add a colon and one of: a.gguf, b.gguf"),
        ("", ["t-TQ2_0.gguf"], "cannot run TQ2_0 weights; look for Q4_K_M"),
        (":iq4_ks", USUAL, "cannot run IQ4_KS weights; choose one of: Q6_K, BF16, Q4_K_M"),
        (":Q6_K", SPLIT[:2], f"lacks the shard {SPLIT[2]}"),
        (":Q8_0", list(FILES), "it has no GGUF model"),
        (":Q8_0", ["../Q8_0.gguf", "/Q8_0.gguf", "a/../Q8_0.gguf", "\x1b-Q8_0.gguf"], "no GGUF"),
        (":Q8_0@v9", USUAL, "no branch, tag or commit 'v9'"),
    ],
)
def test_a_refusal_comes_before_any_download(hub, user, tag, names, words):
    offer(hub, names)
    user.fail(words, MODEL + tag)
    assert hub.bodies == []
    assert not user.home.exists()


def test_the_types_that_are_offered_are_those_of_the_kernels(hub, user):
    """The names are those that llama-quantize takes."""
    words = """Q1_0 Q2_0 Q4_0 Q4_1 MXFP4_MOE Q5_0 Q5_1 IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ1_S IQ1_M TQ1_0
        TQ2_0 Q2_K Q2_K_S IQ3_XXS IQ3_S IQ3_M Q3_K IQ3_XS Q3_K_S Q3_K_M Q3_K_L IQ4_NL IQ4_XS Q4_K
        Q4_K_S Q4_K_M Q5_K Q5_K_S Q5_K_M Q6_K Q8_0 F16 BF16 F32"""
    names = words.split()
    offer(hub, [f"t-{name}.gguf" for name in names])
    user.fail("cannot run Q2_0", f"{MODEL}:Q2_0")
    offered = user.err.strip().partition("one of: ")[2].partition(" (")[0].split(", ")
    mixes = {"IQ2_M": "IQ2_S", "IQ3_M": "IQ3_S", "IQ3_XS": "IQ3_S", "MXFP4_MOE": "MXFP4"}
    main_types = {name: mixes.get(name) or re.sub("_K_[SML]$", "_K", name) for name in names}
    runnable = [name for name in names if main_types[name] in FORMATS]
    assert set(offered) == {name.removesuffix("_MOE") for name in runnable}


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (USUAL, "tiny-Q4_K_M.gguf"),
        (["config.json", "t-Q2_K.gguf", "t-F16.gguf", "t-Q8_0.gguf"], "t-Q8_0.gguf"),
        (["config.json", "tokenizer.json", "model.gguf", "mmproj.gguf"], "model.gguf"),
    ],
)
def test_without_a_tag_a_gguf_repository_gives_the_usual_file(hub, user, names, wanted):
    offer(hub, names)
    assert (pull(user, ""), fetched(hub)) == (wanted, [wanted])
    assert f"taking {MODEL}:" in user.err
    assert pull(user, "", env={"HF_HUB_OFFLINE": "1"}) == wanted


def test_a_tag_that_fits_two_files_is_refused_though_one_is_cached(hub, user):
    offer(hub, ["a-1B-Q4_K_M.gguf", "a-7B-Q4_K_M.gguf"])
    pull(user, ":1B-Q4_K_M")
    user.run(f"{MODEL}:Q4_K_M", status=1)
    assert "fits several files" in user.err and "a-7B-Q4_K_M.gguf" in user.err


def test_a_model_may_have_imatrix_in_its_name(hub, user):
    offer(hub, ["t-imatrix.gguf", "t-BF16.imatrix.gguf", "t-imatrix-Q3_K_L.gguf"])
    user.run(f"{MODEL}:BF16", status=1)
    assert user.err.endswith("only Q3_K_L\n")
    offer(hub, ["t-imatrix.gguf", "t-imatrix-Q4_K_M.gguf"])
    assert pull(user, ":Q4_K_M") == "t-imatrix-Q4_K_M.gguf"


def test_a_files_address_names_it(hub, user):
    offer(hub, USUAL)
    user.run(f"https://huggingface.co/{MODEL}/resolve/main/{SPLIT[1]}?download=true")
    assert (user.out.endswith(f"/{SPLIT[0]}\n"), fetched(hub)) == (True, SPLIT)


@pytest.mark.parametrize("tag", ["", "../x.gguf", "/x.gguf", "a/../x.gguf", "a:b", "x" * 256])
def test_a_bad_tag_is_bad_usage(hub, user, tag):
    user.run(f"{MODEL}:{tag}", status=2)
    assert hub.front.requests == []


# Fetching


def test_shards_in_a_folder_have_the_standard_layout(hub, user):
    commit = offer(hub, USUAL)
    snapshot = user.repo / "snapshots" / commit
    pull(user, ":Q6_K")
    first = {
        "model": f"{MODEL}:Q6_K",
        "revision": "main",
        "commit": commit,
        "folder": str(snapshot),
        "file": str(snapshot / SPLIT[0]),
        "downloaded_bytes": sum(len(content(name)) for name in SPLIT),
        "offline": False,
    }
    assert (user.result, user.ref.read_text()) == (first, commit)
    for name in SPLIT:
        assert os.readlink(snapshot / name) == f"../../../blobs/{etag_of(name, content(name))}"

    before = user.tree()
    pull(user, ":Q6_K")
    assert (user.result, user.tree(), user.err) == (first | {"downloaded_bytes": 0}, before, "")

    (snapshot / SPLIT[1]).resolve().unlink()
    assert user.models() == {}
    user.run(f"{MODEL}:Q6_K", status=1, env={"HF_HUB_OFFLINE": "1"})
    assert f"{SPLIT[1]} is missing" in user.err
    pull(user, ":Q6_K")
    assert fetched(hub) == [*SPLIT, SPLIT[1]]


def test_it_resumes_verifies_and_keeps_the_token_at_the_hub(hub, user):
    name = "tiny-Q8_0.gguf"
    hub.push(MODEL, {name: GGUF_CONTENT})
    hub.token = "hf_right"
    user.fail("the model is gated", f"{MODEL}:Q8_0")
    hub.front.requests.clear()
    hub.inject("GET", name, drop_after(1000), corrupt)
    pull(user, ":Q8_0", env={"HF_TOKEN": "hf_right"})
    assert Path(user.result["file"]).read_bytes() == GGUF_CONTENT
    assert [wanted for _, wanted in hub.bodies] == [None, "bytes=1000-", None]
    assert {it.headers.get("authorization") for it in hub.front.requests} == {"Bearer hf_right"}
    assert {it.headers.get("authorization") for it in hub.storage.requests} == {None}


def test_a_file_too_large_for_the_disk_is_not_begun(hub, user):
    offer(hub, USUAL)
    hub.inject("HEAD", "tiny-Q8_0.gguf", set_headers({"X-Linked-Size": 2**50}))
    user.fail("make room", f"{MODEL}:Q8_0")
    assert hub.bodies == []


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"siblings": 1}'])
def test_a_malformed_file_list_is_explained(hub, user, body):
    hub.inject("GET", "list", lambda _: Reply(200, {}, body))
    user.fail("gives no list of its files", f"{MODEL}:Q8_0")


def test_a_mirror_without_the_api_serves_a_file_by_name(hub, user):
    offer(hub, USUAL)
    hub.mirror = True
    user.fail("put a file's whole name after the colon", f"{MODEL}:Q8_0")
    assert pull(user, ":tiny-Q8_0.gguf") == "tiny-Q8_0.gguf"


def test_a_failing_hub_is_asked_again_even_if_the_file_is_there(hub, user):
    offer(hub, USUAL)
    hub.inject("GET", "list", answer(503, {"Retry-After": 0}))
    pull(user, ":Q8_0")
    assert not user.result["offline"]
    hub.inject("GET", "list", answer(503))
    assert (pull(user, ":Q8_0"), user.result["offline"]) == ("tiny-Q8_0.gguf", False)


def test_the_system_store_takes_gguf_too(hub, machine):
    offer(hub, USUAL)
    machine.env["HF_ENDPOINT"] = hub.url
    file = machine.kvctl("pull", "--system", f"{MODEL}:Q6_K", umask=0o077).strip()
    assert file.startswith("/var/lib/kvserved-models/") and f"model = {MODEL}:Q6_K`" in machine.err
    assert machine.path(file).read_bytes() == content(SPLIT[0])
    assert [
        it.stat().st_mode & 0o777 for it in (machine.path(file), machine.path(file).parent)
    ] == [
        0o644,
        0o755,
    ]


# Finding


def test_models_lists_each_by_a_name_that_finds_it(hub, user):
    names = ["a-Q8_0.gguf", "b-Q8_0.gguf", "plain.gguf", "t-fp16.gguf"]
    offer(hub, names + SPLIT)
    for name in [*names, SPLIT[0]]:
        pull(user, f":{name}")
    models = user.models()
    tags = ["F16", "Q6_K", "a-Q8_0.gguf", "b-Q8_0.gguf", "plain.gguf"]
    assert list(models) == [f"{MODEL}:{tag}" for tag in tags]
    assert {row["architecture"] for row in models.values()} == {"llama"}
    assert models[f"{MODEL}:Q6_K"]["size_bytes"] == sum(len(content(name)) for name in SPLIT)
    for name, row in models.items():
        assert user.find(name) == row["folder"]


def test_a_later_commit_hides_no_earlier_file(hub, user):
    old = offer(hub, USUAL)
    pull(user, ":Q8_0")
    pull(user, ":BF16")
    new = offer(hub, USUAL)
    pull(user, ":BF16")
    other = offer(hub, USUAL, "v1")
    pull(user, ":Q4_K_M@v1")
    assert {name: Path(row["folder"]).parent.name for name, row in user.models().items()} == {
        f"{MODEL}:Q8_0": old,
        f"{MODEL}:BF16": new,
        f"{MODEL}:Q4_K_M@{other}": other,
    }
    assert user.find(f"{MODEL}@v1:Q4_K_M") == user.find(f"{MODEL}:Q4_K_M@{other}")


def test_safetensors_come_first_and_survive_a_later_gguf(hub, user):
    both = FILES | {name: content(name) for name in USUAL}
    hub.push(MODEL, both)
    folder = user.pull()["folder"]
    hub.push(MODEL, both)
    pull(user, ":Q8_0")
    assert list(user.models()) == [MODEL, f"{MODEL}:Q8_0"]
    assert user.find(MODEL) == folder


def test_llama_cpps_own_cache_is_searched(hub, user, tmp_path):
    offer(hub, USUAL)
    pull(user, ":Q8_0", env={"HF_HUB_CACHE": str(tmp_path / "llama")})
    assert user.models() == {}
    user.env["LLAMA_CACHE"] = str(tmp_path / "llama")
    assert user.models()[f"{MODEL}:Q8_0"]["folder"] == user.result["file"]
