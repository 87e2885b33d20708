"""The installed tree, moved somewhere else, and the packages."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import BUILD, CHAT, MARKED, REPRISE, tiny

from tools.conversation import user, words
from tools.server import running

TOOLS = Path(sys.executable).parent
UNIT = "lib/systemd/system/reprise.service"
BODY = MARKED | {"messages": [user(words(40, 1))], "max_tokens": 4}
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output(TOOLS / "cmake", "--install", BUILD, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_a_moved_tree_answers_as_the_build_does(tree):
    answers = []
    for program in [tree / "bin/reprise", REPRISE]:
        with running(program, "serve", "-m", tiny("qwen35"), "-c", "512", "-t", "1") as server:
            answers.append(server.post(CHAT, BODY)["choices"])
    assert answers[0] == answers[1]


@on_x86_linux
def test_the_programs_are_stripped_and_need_only_system_libraries(tree):
    assert {name for name in files_in(tree) if not name.startswith("share/")} == {
        "bin/reprise",
        "bin/reprise-router",
        "libexec/reprise/ggml-rpc-server",
        UNIT,
    }
    for program in ["bin/reprise", "libexec/reprise/ggml-rpc-server"]:
        headers = output("readelf", "--dynamic", "--section-headers", tree / program)
        assert "libc.so" in headers
        assert not [word for word in [".symtab", "RPATH", "RUNPATH", "libggml", "libllama"] if word in headers]


def test_everything_that_llama_cpp_vendors_has_its_licence(tree):
    vendor = Path(".deps/llama.cpp/vendor")
    vendored = {path.name for path in [*vendor.iterdir(), *(vendor / "hash").iterdir()] if path.is_dir()} - {"hash"}
    licences = {path.stem: path.read_text() for path in (tree / "share/doc/reprise/licences").iterdir()}
    assert vendored | {"llama.cpp", "highway"} <= licences.keys()
    for name, text in licences.items():
        assert "copyright" in text.lower() or "public domain" in text.lower(), name
        assert "#include" not in text and "#define" not in text, name


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("c", "cache complete"),
        ("--v", "--version"),
        ("cache pr", "prune"),
        ("cache prune --old", "--older-than"),
        ("serve -m model.gguf --cache-d", "--cache-dir --cache-disk"),
        ("serve -ngl", "-ngl -ngld"),
        ("serve --ssl", ""),
        ("serve --prompt-cache-", ""),
        ("complete --prompt-cache-", "--prompt-cache-all --prompt-cache-ro"),
        ("serve -m ''", ""),
        ("cache --cache-dir ''", ""),
        ("nonsense -", ""),
    ],
)
def test_bash_completes_what_the_help_lists(tree, line, offered):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _reprise "$1" "${!#}"; echo ${COMPREPLY[*]}"""
    completion = tree / "share/bash-completion/completions/reprise"
    assert output("bash", "-c", script, completion, tree / "bin/reprise", *shlex.split(line)).strip() == offered


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_has_no_complaint_about_the_unit(tree, tmp_path):
    unit = tmp_path / "reprise.service"
    unit.write_text((tree / UNIT).read_text().replace("ExecStart=", f"ExecStart={tree}/bin/"))
    assert "reprise" not in output("systemd-analyze", "verify", unit, stderr=subprocess.STDOUT)


def test_the_environment_file_has_only_variables_that_the_server_reads(tree):
    lines = (tree / "share/reprise/reprise.env").read_text().splitlines()
    names = {line.lstrip("#").partition("=")[0] for line in lines if "=" in line}
    known = output(REPRISE, "serve", "--help")
    assert {name for name in names if f"(env: {name})" not in known} == {"REPRISE_FLAGS"}


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's packaging tools")
def test_the_packages_hold_the_tree_and_start_nothing(tree, tmp_path):
    output(TOOLS / "cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (tarball,), (deb,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.deb")
    with tarfile.open(tarball) as archive:
        assert {member.name.partition("/")[2] for member in archive if member.isfile()} == files_in(tree)
    output("dpkg-deb", "--raw-extract", deb, tmp_path / "deb")
    assert files_in(tmp_path / "deb/usr") == files_in(tree)
    assert files_in(tmp_path / "deb/DEBIAN") == {"control", "md5sums"}
    depends = output("dpkg-deb", "--field", deb, "Depends")
    assert all(name in depends for name in ["libc6", "libstdc++6", "libssl", "libsqlite3-0"])


@on_x86_linux
@pytest.mark.parametrize("program", ["bin/reprise", "libexec/reprise/ggml-rpc-server"])
@pytest.mark.parametrize("processor", ["Nehalem", "SandyBridge"])
def test_a_processor_without_avx2_is_told_so(tree, program, processor):
    result = subprocess.run(["qemu-x86_64", "-cpu", processor, tree / program, "-h"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "lacks AVX2" in result.stderr


@on_x86_linux
def test_the_first_processor_with_avx2_writes_the_same_text_as_this_one_held_to_avx2(tree):
    command = [tree / "bin/reprise", "complete", "-m", tiny("qwen35"), "-no-cnv", "-p", words(20, 1), "-n", "4"]
    command += ["--temp", "0", "-c", "256", "-t", "1", "--cache-disk", "0"]
    emulated = subprocess.run(["qemu-x86_64", "-cpu", "Haswell", *command], capture_output=True, text=True, check=True)
    assert "avx2 kernels" in emulated.stderr
    assert emulated.stdout == output(*command, env=os.environ | {"REPRISE_ISA": "avx2"})
