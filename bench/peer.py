"""llama.cpp as a peer: its server on loopback, and its own benchmark, which pays for no socket."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.work import Prompts, Rates, Work


def common_flags(gguf: Path, threads: int, flash: str, work: Work) -> list[str]:
    context = work.streams * (work.n_in + work.n_out + 64)
    flags = ["-m", gguf, "-t", threads, "-tb", threads, "-fa", flash, "-c", context]
    return [str(flag) for flag in flags]


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def call(self, path: str, body: str | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def is_ready(self) -> bool:
        try:
            return self.call("/health")[0] == 200
        except ConnectionError:
            return False

    def complete(self, prompt: list[int], n_out: int) -> None:
        request = {"prompt": prompt, "n_predict": n_out, "temperature": 0, "ignore_eos": True}
        request |= {"cache_prompt": False, "samplers": ["top_k"], "top_k": 1}
        result = json.loads(self.call("/completion", json.dumps(request))[1])
        if (result["timings"]["prompt_n"], result["tokens_predicted"]) != (len(prompt), n_out):
            raise RuntimeError(f"llama-server did other work than it was asked to: {result}")

    def generate(self, prompts: Prompts, n_out: int) -> None:
        with ThreadPoolExecutor(len(prompts)) as pool:
            list(pool.map(lambda prompt: self.complete(prompt, n_out), prompts))


@contextlib.contextmanager
def run_server(folder: Path, flags: list[str], work: Work) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        server = Server(probe.getsockname()[1])
    command = [str(folder / "llama-server"), *flags, "-np", str(work.streams), "--cache-ram", "0"]
    command += ["--host", "127.0.0.1", "--port", str(server.port), "--offline"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not server.is_ready():
                if process.poll() is not None:
                    raise RuntimeError(f"this did not start: {' '.join(command)}")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()


def batched_bench(folder: Path, flags: list[str], work: Work) -> Rates:
    command = [str(folder / "llama-batched-bench"), *flags, "--output-format", "jsonl"]
    command += ["-npp", str(work.n_in), "-ntg", str(work.n_out), "-npl", str(work.streams)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    result = json.loads(output[output.index("{") :])
    return Rates(result["speed_pp"], result["speed_tg"])
