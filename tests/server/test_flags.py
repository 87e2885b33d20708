import pytest
from helpers import run, tiny

from tools.conversation import user


@pytest.mark.parametrize(
    ("flags", "env", "complaint"),
    [
        (["--lora", "x.gguf"], {}, "--lora is not implemented"),
        (["--context-shift"], {}, "--context-shift is not implemented"),
        (["--ssl_key_file", "key.pem"], {}, "--ssl-key-file is not implemented"),
        ([], {"LLAMA_ARG_SSL_KEY_FILE": "key.pem"}, "--ssl-key-file (from LLAMA_ARG_SSL_KEY_FILE) is not implemented"),
        (["--api-key-file", "/dev/null"], {}, "no API key was given"),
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
    assert "--lora" not in text


def test_llama_servers_flags_take_effect(serve):
    flags = ["-b", 64, "-ub", 32, "-np", 2, "-ngl", 99, "-fa", "off", "--ctx-checkpoints", 64, "--no-context-shift"]
    server = serve("qwen35", *flags, "-n", 3, "--temp", 0.25, "--reasoning", "off")
    reply = server.post("/completion", {"prompt": "Hello " * 100})
    assert (reply["tokens_predicted"], reply["generation_settings"]["temperature"]) == (3, 0.25)
    assert len(server.get("/slots")) == 2
    assert server.post("/apply-template", {"messages": [user("Hi")]})["prompt"].endswith("</think>\n\n")
    assert "--ctx-checkpoints has no effect" in server.log.read_text()


def test_a_port_in_use_is_reported(serve, tmp_path):
    result = run("serve", "-m", tiny("llama"), "--port", serve("llama").port, home=tmp_path)
    assert result.returncode == 1
    assert "is it in use?" in result.stderr
