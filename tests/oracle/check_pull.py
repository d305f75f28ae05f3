"""Checks that kvctl-pull and huggingface_hub share a cache, with the mock as the only hub.

Usage: python check_pull.py PATH/TO/kvctl-pull
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.mock_hub import MockHub, etag_of  # noqa: E402

MODEL = "acme/tiny"
FILES = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": b"weights"}
ABSENT = "chat_template.jinja"
GGUF = "acme/tiny-GGUF"
SHARDS = {f"Q8_0/tiny-Q8_0-0000{i}-of-00002.gguf": b"shard %d" % i for i in (1, 2)}


def start_pull(cache, model=MODEL, **variables):
    env = os.environ | {"HF_HUB_CACHE": str(cache), "OLLAMA_MODELS": os.devnull} | variables
    pipe = subprocess.PIPE
    command = [sys.argv[1], "--force", model]  # These files are no model.
    return subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True)


def pull(cache, model=MODEL, **variables):
    process = start_pull(cache, model, **variables)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out.strip()


def fetch(hf, cache):
    for name, content in FILES.items():
        assert Path(hf.hf_hub_download(MODEL, name, cache_dir=cache)).read_bytes() == content


def layout(cache):
    return {
        path.relative_to(cache): (path.lstat().st_mode, path.resolve().name, path.read_bytes())
        for path in cache.glob("models--*/**/*")
        if path.is_file() and ".no_exist" not in path.parts
    }


def check(hf, hub, folder):
    ours, theirs, locked = folder / "ours", folder / "theirs", folder / "locked"
    snapshot = pull(ours)
    fetch(hf, theirs)
    assert layout(ours) == layout(theirs)

    hub.bodies.clear()
    fetch(hf, ours)
    pull(theirs)
    assert hub.bodies == []

    assert hf.snapshot_download(MODEL, cache_dir=ours, local_files_only=True) == snapshot
    known = hf.try_to_load_from_cache(MODEL, ABSENT, cache_dir=ours)
    assert known is (None if hub.mirror else hf._CACHED_NO_EXIST)
    scan = hf.scan_cache_dir(ours)
    assert (scan.warnings, [repo.nb_files for repo in scan.repos]) == ([], [len(FILES)])

    lock = locked / ".locks/models--acme--tiny" / f"{etag_of('config.json', b'{}')}.lock"
    lock.parent.mkdir(parents=True)
    with hf.utils.WeakFileLock(lock):
        process = start_pull(locked)
        assert "waiting" in process.stderr.readline()
    process.communicate()
    assert process.returncode == 0


def check_gguf(hf, hub, folder):
    """Either finds, with no download, the shards that the other fetched."""
    ours, theirs = folder / "ours", folder / "theirs"
    assert [it.rfilename for it in hf.model_info(GGUF, revision="main").siblings] == list(SHARDS)
    pull(ours, GGUF + ":Q8_0")
    paths = [hf.hf_hub_download(GGUF, name, cache_dir=theirs) for name in SHARDS]
    assert layout(ours) == layout(theirs)

    hub.bodies.clear()
    assert pull(theirs, GGUF + ":q8_0", HF_HUB_OFFLINE="1") == paths[0]
    for name, content in SHARDS.items():
        assert Path(hf.hf_hub_download(GGUF, name, cache_dir=ours)).read_bytes() == content
    assert (hub.bodies, hf.scan_cache_dir(ours).warnings) == ([], [])


def main():
    with MockHub() as hub, tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HF_ENDPOINT=hub.url, HF_HOME=home, HF_HUB_DISABLE_TELEMETRY="1")
        import huggingface_hub  # It reads the environment as it loads.

        hub.push(MODEL, FILES)
        hub.push(GGUF, SHARDS)
        check_gguf(huggingface_hub, hub, Path(home).resolve() / "gguf")
        for hub.mirror in False, True:
            check(huggingface_hub, hub, Path(home).resolve() / f"mirror-{hub.mirror}")
    print(f"agrees with huggingface_hub {huggingface_hub.__version__}")


main()
