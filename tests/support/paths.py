"""Where the tests find the build, their data and the optional public inputs."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", SOURCE / "build")).resolve()
DATA = SOURCE / "tests" / "data"
# Public inputs that are not part of the project. Tests that want them skip without them.
PUBLIC = Path(os.environ.get("PUBLIC_TEST_DATA", SOURCE.parent / "shared" / "data"))
SANITIZED = bool(os.environ.get("SANITIZER_FLAGS"))
SLOW_TESTS = bool(os.environ.get("SLOW_TESTS"))

TEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def hub_cache():
    """The user's Hugging Face cache, found as huggingface_hub finds it."""
    if cache := os.environ.get("HF_HUB_CACHE"):
        return Path(cache)
    xdg = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("HF_HOME") or Path(xdg) / "huggingface") / "hub"


def real_model(name=TEST_MODEL):
    """The folder of a real model, or a skip where it has not been pulled."""
    import pytest

    repo = hub_cache() / ("models--" + name.replace("/", "--"))
    ref = repo / "refs" / "main"
    folder = repo / "snapshots" / ref.read_text().strip() if ref.exists() else None
    if not folder or not any(folder.glob("*.safetensors")):
        pytest.skip(f"needs `kvctl pull {name}`")
    return folder
