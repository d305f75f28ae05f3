"""Runs libFuzzer targets concurrently. Arguments: BUILD_FOLDER SECONDS TARGET..."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz import seeds


def fuzz(build, seconds, target):
    """Runs one target, and returns whether it found nothing. Its corpus is kept for later runs."""
    corpus, log = build / "corpus" / target, build / f"{target}.log"
    seeds.write(target, corpus)
    command = [
        build / "tests" / "fuzz" / target,
        f"-max_total_time={seconds}",
        f"-artifact_prefix={build}/{target}-",
        "-timeout=60",
        "-close_fd_mask=2",
        corpus,
    ]
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as scratch, log.open("wb") as output:
        environment = os.environ | {"TMPDIR": scratch}
        status = subprocess.call(command, stdout=output, stderr=output, env=environment)

    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log.read_text(errors="replace"))
    if status != 0 or not done:
        print(f"{target}: failed; see {log}", flush=True)
        return False
    print(f"{target}: clean after {int(done[1]):,} runs, over {done[2]} edges", flush=True)
    return True


def main(build, seconds, *targets):
    with ThreadPoolExecutor(len(targets)) as pool:
        results = list(pool.map(lambda target: fuzz(Path(build), seconds, target), targets))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
