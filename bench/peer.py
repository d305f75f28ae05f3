"""Times llama.cpp and ik_llama.cpp with llama-batched-bench, which has no socket or sampling."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from bench.work import Rates, Work

# The sets of flags to try for each engine. throughput.py keeps the fastest.
SETUPS = {
    "llama.cpp": ["-fa on", "-fa off", "-fa on -ub 128"],
    "ik_llama.cpp": ["-fa on", "-fa on -rtr", "-fa off -rtr", "-fa on -rtr -ub 128"],
}


def run(folder: Path, setup: str, gguf: Path, threads: int, work: Work) -> Rates:
    context = work.streams * (work.n_in + work.n_out)
    flags = f"{setup} -t {threads} -tb {threads} -c {context}"
    flags += f" -npp {work.n_in} -ntg {work.n_out} -npl {work.streams}"
    command = [str(folder.resolve() / "llama-batched-bench"), "-m", str(gguf.resolve())]
    command += flags.split()
    with (
        tempfile.TemporaryDirectory() as scratch,  # for the log that ik_llama.cpp leaves
        subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process,
    ):
        output = process.stdout.read() if process.stdout else ""
        peak_bytes = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
    row = re.search(rf"^\| *{work.n_in} \|.*", output, re.MULTILINE)
    if not row:
        raise RuntimeError(f"{' '.join(command)} gave no result:\n{output[-2000:]}")
    cells = row[0].split("|")
    return Rates(float(cells[6]), float(cells[8]), peak_bytes)
