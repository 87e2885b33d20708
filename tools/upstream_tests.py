"""Run llama.cpp's own server tests against llama-server and Reprise, and list those that only llama-server passes.

The models that they name are replaced by one of ours, so tests of a particular model's words fail on both.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from tools.server import free_port

FILES = (  # noqa: SIM905
    "basic chat_completion compat_anthropic compat_oai_responses completion embedding ignore_eos infill security "
    "slot_save template tokenize tool_call"
).split()
# Loaded before their conftest.py, which would first start a server for each model on the hub.
PLUGIN = """
import os, utils
utils.ServerPreset.load_all = lambda: None
start = utils.ServerProcess.start
def start_on_our_model(self, *args, **settings):
    if self.model_hf_repo:
        self.model_file, self.model_hf_repo, self.model_hf_file = os.environ["MODEL"], None, None
    self.offline, self.n_threads = True, 1
    if self.server_embeddings:
        self.pooling = self.pooling or "mean"
    start(self, *args, **settings)
utils.ServerProcess.start = start_on_our_model
"""


def launch(tests: Path, folder: Path, command: list[str], model: Path, selection: str) -> subprocess.Popen[bytes]:
    # They find templates by a path from where they are.
    copy = shutil.copytree(tests, folder / "tools/server/tests")
    (folder / "models").symlink_to(tests.parents[2] / "models")
    (copy / "our_model.py").write_text(PLUGIN)
    server = folder / "server"
    server.write_text(f'#!/bin/sh\nXDG_CACHE_HOME=$(mktemp -d -p "$PWD") exec {shlex.join(command)} "$@"\n')
    server.chmod(0o700)
    env = {"LLAMA_SERVER_BIN_PATH": str(server), "LLAMA_SERVER_TEST_PORT_BASE": str(free_port()), "MODEL": str(model)}
    pytest = [sys.executable, "-m", "pytest", "-p", "our_model", "-m", "not slow", "-k", selection]
    arguments = [f"--junitxml={folder}/results.xml", *(f"unit/test_{name}.py" for name in FILES)]
    return subprocess.Popen([*pytest, *arguments], cwd=copy, env=os.environ | env, stdout=subprocess.DEVNULL)


def outcomes(folder: Path) -> dict[str, str | None]:
    """For each test, why it did not pass."""
    return {
        f"{case.get('classname')}::{case.get('name')}": next((part.get("message", "") for part in case), None)
        for case in ElementTree.parse(folder / "results.xml").iter("testcase")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", type=Path, default=Path("build/models/qwen35-tiny.gguf"))
    parser.add_argument("-k", default="not (vision or image or media or mmproj or multimodal)", help="as for pytest")
    args = parser.parse_args()
    tests, build = Path(".deps/llama.cpp/tools/server/tests").resolve(), args.build.resolve()
    commands = [[f"{build}/peer/bin/llama-server"], [f"{build}/reprise", "serve"]]
    with TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in ("stock", "ours")]
        runs = [launch(tests, f, c, args.model.resolve(), args.k) for f, c in zip(folders, commands, strict=True)]
        for run in runs:
            run.wait()
        stock, ours = map(outcomes, folders)
    expected = [name for name, failure in stock.items() if failure is None]
    failed = [name for name in expected if ours[name] is not None]
    for name in failed:
        print(name[:150], "--", str(ours[name]).splitlines()[0][:150])
    print(f"llama-server passes {len(expected)} of {len(stock)}; Reprise passes {len(expected) - len(failed)} of those")


if __name__ == "__main__":
    main()
