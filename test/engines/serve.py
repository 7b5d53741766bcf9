"""usage: serve.py vllm|sglang MODEL [ARGUMENT OF THE SERVER]...

Serves the model on CPU ranks without tutti and with it. The tokens must be the same. Then it kills a rank in
mid-request, and the request must fail within 15 s.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import requests

PROMPTS = ["Why is the sky blue? Because", "Once upon a time, there was a"]
TOKENS = 48
START_UP, FAILURE = 900, 15  # seconds

ENGINES = {
    "vllm": {
        "command": "-m vllm.entrypoints.cli.main serve --enforce-eager --max-model-len 1024",
        "rank": "VLLM::Worker",
        "variables": {
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        },
    },
    "sglang": {
        "command": "-m sglang.launch_server --device cpu --attention-backend torch_native --disable-overlap-schedule "
        "--max-total-tokens 2048 --context-length 1024 --skip-server-warmup --model-path",
        "rank": "sglang::scheduler",
        "variables": {
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_NCCL_SO_PATH": "none.so",
            "SGLANG_HOST_IP": "127.0.0.1",
            "SGLANG_CPU_OMP_THREADS_BIND": "0|1",
        },
    },
}


class Server:
    def __init__(self, engine, model, arguments, with_tutti, log):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.engine, self.model, self.url, self._log = engine, model, f"http://127.0.0.1:{port}", log
        variables = engine["variables"] | {"TUTTI_ENABLE": str(int(with_tutti)), "OMP_NUM_THREADS": "1"}
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NO_PROXY": "127.0.0.1"}
        # In float32, so that the order of a sum decides no token.
        command = [sys.executable, *engine["command"].split(), model, "--dtype", "float32", *arguments]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        self.process = psutil.Popen(command, env=os.environ | variables, stdout=log, stderr=subprocess.STDOUT)
        self.children = []
        self.http = requests.Session()
        self.http.trust_env = False

    def await_ready(self):
        deadline = time.monotonic() + START_UP
        while self.process.poll() is None and time.monotonic() < deadline:
            self.children = self.process.children(recursive=True)
            with contextlib.suppress(requests.RequestException):
                if self.http.get(f"{self.url}/v1/models", timeout=5).ok:
                    return
            time.sleep(1)
        raise AssertionError("the server did not start")

    def log(self):
        with open(self._log.name, errors="replace") as log:
            return log.read()

    def ask(self, prompt, tokens, **options):
        body = {"model": self.model, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        stream = options.get("stream", False)
        return self.http.post(f"{self.url}/v1/completions", json=body | options, timeout=300, stream=stream)

    def complete(self):
        """The texts, and tokens a second."""
        self.ask(PROMPTS[0], 4).raise_for_status()
        start = time.monotonic()
        texts = [self.ask(prompt, TOKENS).json()["choices"][0]["text"] for prompt in PROMPTS]
        return texts, len(PROMPTS) * TOKENS / (time.monotonic() - start)

    def seconds_to_fail(self):
        lines = filter(None, self.ask(PROMPTS[0], 900, stream=True).iter_lines(chunk_size=None))
        next(lines)
        ranks = [each for each in self.children if each.is_running() and self.engine["rank"] in each.cmdline()[0]]
        ranks[-1].kill()
        start = time.monotonic()
        with contextlib.suppress(requests.exceptions.ChunkedEncodingError):  # the server has gone
            assert any(b'"error"' in line for line in lines), "the request ended as if all were well"
        return time.monotonic() - start

    def end(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.children += self.process.children(recursive=True)
        for each in self.process, *self.children:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()


@contextlib.contextmanager
def serving(*arguments):
    with tempfile.NamedTemporaryFile() as log:
        server = Server(*arguments, log)
        try:
            server.await_ready()
            yield server
        except BaseException:
            print(server.log()[-20000:], file=sys.stderr)
            raise
        finally:
            server.end()


def main(name, model, *arguments):
    with serving(ENGINES[name], model, arguments, True) as server:
        texts, rate = server.complete()
        lines = [line for line in server.log().splitlines() if "carries the collectives" in line]
        assert lines, "tutti is not in use"
        failure = server.seconds_to_fail()
        assert failure < FAILURE, f"the request failed {failure:.1f} s after a rank was killed"
    with serving(ENGINES[name], model, arguments, False) as server:
        stock_texts, stock_rate = server.complete()
        assert "carries the collectives" not in server.log()
    assert texts == stock_texts, f"with tutti: {texts}; without: {stock_texts}"
    print(*lines, *map(repr, texts), sep="\n")
    print(f"{name} {' '.join(arguments)}: {stock_rate:.1f} tokens/s without tutti, and {rate:.1f} with it")
    print(f"a request failed {failure:.1f} s after a rank was killed")


main(*sys.argv[1:])
