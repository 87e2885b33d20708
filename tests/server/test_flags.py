import pytest
from helpers import CHAT, run, tiny

from tools.conversation import user


@pytest.mark.parametrize(
    ("flags", "env", "complaint"),
    [
        (["--port", "0", "-c", "512", "--mmproj", "missing.gguf"], {}, "missing.gguf"),
        (["--port", "0", "-c", "512", "--mmproj", tiny("llama")], {}, "is not an image projector for this model"),
        (["--port", "0", "-c", "512", "-md", tiny("qwen35")], {}, "is the MTP head of another model"),
        (["--port", "0", "-c", "512", "-md", tiny("mamba")], {}, "vocab"),
        (["--port", "0", "-c", "512", "--spec-type", "draft-mtp"], {}, "has no MTP head"),
        (["--port", "0", "-c", "512", "-m", tiny("gemma4"), "-md", tiny("gemma4-head")], {}, "--spec-type draft-mtp"),
        (["--port", "0", "-c", "512", "-md", "missing.gguf"], {}, "cannot load the draft model missing.gguf"),
        (["--port", "0", "-c", "512", "-md", tiny("gemma4-head"), "--spec-type", "draft-mtp"], {}, "of another model"),
        (["--spec-type", "draft-simple"], {}, "needs a model, from -md"),
        (["--port", "0", "-c", "512", "--lora", "missing.gguf"], {}, "adapter"),
        (["--port", "0", "-c", "512", "--control-vector", "missing.gguf"], {}, "control vector"),
        (["--context-shift"], {}, "--context-shift is not implemented"),
        (["--ssl_key_file", "key.pem"], {}, "--ssl-key-file is not implemented"),
        ([], {"LLAMA_ARG_SSL_KEY_FILE": "key.pem"}, "--ssl-key-file (from LLAMA_ARG_SSL_KEY_FILE) is not implemented"),
        (["--api-key-file", "/dev/null"], {}, "no API key was given"),
        (["--spec-type", "draft-eagle3"], {}, "--spec-type draft-eagle3 is not implemented"),
        (["--no-such-flag"], {}, "unknown flag --no-such-flag"),
        (["--cache-ram", "2G"], {}, "--cache-ram takes a whole number of MiB"),
        (["-c"], {}, "-c needs a value"),
        (["--port", "0", "-m", "missing.gguf"], {}, "cannot load the model missing.gguf"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tmp_path, flags, env, complaint):
    result = run("serve", "-m", tiny("llama"), *flags, home=tmp_path, env=env)
    assert result.returncode == 1
    assert complaint in result.stderr


def test_help_shows_only_flags_that_work(tmp_path):
    text = run("serve", "--help", home=tmp_path).stdout
    assert text.index("--cache-disk") < text.index("--ctx-size")
    assert "--ssl-key-file" not in text


def test_llama_servers_flags_take_effect(serve):
    flags = ["-b", 64, "-ub", 32, "-np", 2, "-ngl", 99, "-fa", "off", "--ctx-checkpoints", 64, "--no-context-shift"]
    server = serve("qwen35", *flags, "-n", 3, "--temp", 0.25, "--reasoning", "off")
    reply = server.post("/completion", {"prompt": "Hello " * 100})
    assert (reply["tokens_predicted"], reply["generation_settings"]["temperature"]) == (3, 0.25)
    assert len(server.get("/slots")) == 2
    assert server.post("/apply-template", {"messages": [user("Hi")]})["prompt"].endswith("</think>\n\n")
    assert "--ctx-checkpoints has no effect" in server.log.read_text()


@pytest.mark.parametrize(
    "flags",
    [
        "--no-mmproj --reasoning off --parallel 1 -lv 4 --checkpoint-min-step 0",
        "--alias A --cache-type-k q8_0 --cache-type-v q8_0 --ctx-size 262144 --rope-scaling yarn --rope-scale 8 "
        "--yarn-orig-ctx 32768 --temp 0.6 --top-p 0.95 --top-k 20 --min-p 0.0 --presence-penalty 0.0 "
        "--repeat-penalty 1.0 "
        '-ngl -1 -np 1 -b 2048 -ub 512 -fa on --chat-template-kwargs {"preserve_thinking":true} --reasoning on --jinja',
        "-ngl 99 -ncmoe 16 -c 131072 -fa on -ub 2048 -b 4096 --parallel 1 --load-mode mmap --lazy-mode on "
        "--override-tensor per_layer_token_embd.weight=CPU --jinja --reasoning on --reasoning-format deepseek "
        '--chat-template-kwargs {"reasoning_effort":75} --temp 1.0 --top-p 1.0 --top-k 0 --min-p 0.0',
        "--ctx-checkpoints 64 --cache-reuse 256 --cache-ram 2048 --slot-save-path . --metrics --no-context-shift",
    ],
    ids=range(4),
)
def test_command_lines_that_users_have(serve, flags):
    server = serve("qwen35", *flags.split())
    assert server.post(CHAT, {"messages": [user("Private")], "max_tokens": 2})["usage"]["completion_tokens"] == 2
    assert "Private" not in server.log.read_text()
    if "--metrics" in flags:
        assert b"\nllamacpp:tokens_predicted_total 2\n" in server.open("/metrics", None).read()


def test_a_prompt_and_a_template_saved_by_windows_give_the_same_text(tmp_path):
    files = {"prompt": "Zürich\n東京\n", "template": "{% for m in messages %}\n[{{ m.content }}]\n{% endfor %}\n"}

    def complete(encoding, newline):
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding, newline=newline)
        flags = "--no-warmup --temp 0 -n 8 -st -cnv -fa 1 -ngl 99 -cmoe -fit off --no-op-offload -c 512"
        named = ["-f", tmp_path / "prompt", "--chat-template-file", tmp_path / "template"]
        return run("complete", "-m", tiny("qwen35"), *flags.split(), *named, home=tmp_path)

    assert complete("utf-8-sig", "\r\n").stdout == complete("utf-8", "\n").stdout != ""
    assert "UTF-16" in complete("utf-16", "\r\n").stderr


def test_a_port_in_use_is_reported(serve, tmp_path):
    result = run("serve", "-m", tiny("llama"), "--port", serve("llama").port, home=tmp_path)
    assert result.returncode == 1
    assert "is it in use?" in result.stderr
