"""A llama-server-compatible server process on a free loopback port, with cache folders of its own."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class RefusedError(RuntimeError):
    def __init__(self, path: str, status: int, body: bytes) -> None:
        super().__init__(f"{path}: {status} {body[:300]!r}")
        self.status, self.body = status, body


class Server:
    host = "127.0.0.1"
    ready_path = "/health"

    def __init__(self, command: Sequence[str | Path], home: Path) -> None:
        self.command, self.home, self.log = command, home, home / f"server-{id(self)}.log"
        self.start()

    def start(self) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        with self.log.open("ab") as sink:
            self.process = subprocess.Popen(
                [*self.command, "--host", self.host, "--port", str(self.port)],
                env=os.environ | {"XDG_CACHE_HOME": str(self.home)},
                stdout=sink,
                stderr=sink,
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.get(self.ready_path)
                return
            except (OSError, RefusedError):
                time.sleep(0.005)
        self.stop()
        raise RuntimeError("the server did not start:\n" + self.log.read_text(errors="replace")[-2000:])

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def restart(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.stop(how)
        self.start()

    def open(self, path: str, data: bytes | None, headers: dict[str, str] | None = None) -> Any:
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"} | (headers or {}))
        try:
            return HTTP.open(request, timeout=1800)
        except urllib.error.HTTPError as error:
            raise RefusedError(path, error.code, error.read()) from None

    def get(self, path: str) -> Any:
        with self.open(path, None) as reply:
            return json.load(reply)

    def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        with self.open(path, json.dumps(body).encode(), headers) as reply:
            return json.load(reply)

    def stream(
        self, path: str, body: dict[str, Any], headers: dict[str, str] | None = None
    ) -> Generator[Any, None, None]:
        """The reply's events. Closing the iterator hangs up."""
        with self.open(path, json.dumps(body | {"stream": True}).encode(), headers) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def tokens(self, body: dict[str, Any]) -> list[int]:
        prompt = self.post("/apply-template", body)["prompt"]
        return list(self.post("/tokenize", {"content": prompt, "add_special": True})["tokens"])


@contextmanager
def running(*command: str | Path) -> Iterator[Server]:
    """A server with an empty cache, which goes with it."""
    with TemporaryDirectory() as home:
        server = Server(command, Path(home))
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def rpc_server(build: Path) -> Iterator[str]:
    """The address of a loopback RPC server, which has memory of its own and ggml's stock kernels."""
    port = free_port()
    command = [str(build / "ggml-rpc-server"), "--host", "127.0.0.1", "--port", str(port), "-t", "1", "-d", "CPU"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            else:
                raise RuntimeError("the RPC server did not start")
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
