"""/cache/requests, /cache/tree, /metrics and `reprise cache why`."""

import json
import shutil
import subprocess

import pytest
from helpers import CHAT, REPRISE, dated_chat, run, tiny, why

from tools.conversation import message, user, words
from tools.server import RefusedError, Server

PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=".deps/bin")


def key(name):
    return {"Authorization": f"Bearer {name}"}


def text_at(server, path, headers=None):
    with server.open(path, None, headers) as reply:
        return reply.read().decode()


def samples(text):
    return {line.split()[0]: float(line.split()[1]) for line in text.splitlines() if not line.startswith("#")}


def test_each_key_and_salt_sees_only_its_own(serve):
    server = serve("qwen35", "-t", 1, "--api-key", "ann,bob")
    for clock in ["Secret", "Hidden"]:
        why(server, dated_chat(clock), key("ann"))
        why(server, dated_chat(clock + " Salty"), key("bob"), cache_salt="a b")
    for path in ["/cache/requests", "/cache/tree"]:
        assert "Secret" in text_at(server, path, key("ann")) and "Salty" not in text_at(server, path, key("ann"))
        assert "Salty" in text_at(server, path + "?cache_salt=a%20b", key("bob"))
        with pytest.raises(RefusedError, match="401"):
            server.get(path)
    assert json.loads(text_at(server, "/cache/requests", key("bob")))["requests"] == []
    assert json.loads(text_at(server, "/cache/tree", key("bob")))["branches"] == []
    assert why(server, dated_chat("Secret"), key("bob"))["cause"] == "new_text"


def test_the_tree_has_branches_snapshots_and_tiers(serve):
    server = serve("qwen35", "-t", 1)
    system = message("system", words(200, "system"))
    chats = [[system, user("Alpha " + words(300, 1))], [system, user("Beta " + words(100, 2))]]
    lengths = [len(server.tokens({"messages": chat})) for chat in chats]
    for chat in chats:
        why(server, chat, n=2)
    trunk, branch = server.get("/cache/tree")["branches"]
    assert (trunk["parent"], trunk["fork"], branch["parent"]) == (None, 0, 0)
    assert branch["text"].startswith("Beta") and 200 < branch["fork"] < 220
    assert [trunk["memory_end"], branch["memory_end"]] == [trunk["end"], branch["end"]] == lengths
    assert any(mark["role"] == "branch" and 0 <= branch["fork"] - mark["position"] <= 8 for mark in trunk["snapshots"])

    server.restart()
    tree = server.get("/cache/tree")
    assert [(one["memory_end"], one["disk_end"]) for one in tree["branches"]] == [(0, end) for end in lengths]
    marks = [mark for one in tree["branches"] for mark in one["snapshots"]]
    assert marks and all(mark["on_disk"] and not mark["in_memory"] for mark in marks)
    assert tree["disk"]["bytes"] == json.loads(run("cache", "stats", "--json", home=server.home).stdout)["bytes"]


def test_cache_why_prints_a_diff_that_cannot_command_the_terminal(serve):
    server = serve("llama", "-t", 1, "--api-key", "ann")
    for clock in ["09:15", "09:16", "\x1b]0;x\x07\x9b2J\u202e7"]:
        why(server, dated_chat(clock), key("ann"))

    def ask(*flags):
        return run("cache", "why", "--url", server.url + "/v1", *flags, home=server.home)

    plain = ask("--api-key", "ann").stdout
    assert "the client changed message 0 (system) at offset 17\n" in plain
    assert "  - The time is: 09:15\n  + The time is: 09:16\n" in plain
    assert r"+ The time is: \u001b]0;x\u0007\u009b2J\u202e7" in plain
    assert "Advice: There is a clock" in plain and "2 of 3 requests missed" in plain
    assert plain.replace("\n", "").isprintable()
    colored = ask("--api-key", "ann", "--color", "always").stdout
    assert "\x1b[1;7;31m15\x1b[0m" in colored and "\x1b[1;7;32m16\x1b[0m" in colored and "\x1b]" not in colored
    as_json = ask("--api-key", "ann", "--json", "-n", 1).stdout
    [miss] = json.loads(as_json)["misses"]
    assert as_json.strip().isprintable() and miss["excerpt"]["now"]["changed"].startswith("\x1b]0;x\x07\x9b")

    assert "--api-key" in ask().stderr and "-n takes" in ask("-n", "x").stderr
    assert "above 0" in ask("-n", 0).stderr
    server.stop()
    assert (ask().returncode, "no server answers" in ask().stderr) == (1, True)


def test_no_slots_turns_the_reports_off(serve):
    server = serve("llama", "-t", 1, "--no-slots")
    assert "--no-slots" in run("cache", "why", "--url", server.url, home=server.home).stderr
    with pytest.raises(RefusedError, match="501"):
        server.get("/cache/tree")


def test_beyond_loopback_the_reports_need_a_key(tmp_path):
    class SeeminglyPublic(Server):
        host = "2130706433"  # 127.0.0.1, in a form that the server does not take for it

    for flags, status in [([], 1), (["--api-key", "ann"], 0)]:
        server = SeeminglyPublic([REPRISE, "serve", "-m", tiny("llama"), "-c", "512", *flags], tmp_path)
        result = run("cache", "why", "--url", server.url, *flags, home=tmp_path)
        server.stop()
        assert (result.returncode, "needs an --api-key" in result.stderr) == (status, status == 1)


@pytest.fixture
def measured(serve):
    """A server with a hit on disk, a miss and some evictions behind it, and those requests' timings."""
    server = serve("llama", "-t", 1, "-np", 1, "--metrics", "--cache-ram", 1)
    why(server, dated_chat("09:15"))
    server.restart()
    chats = [dated_chat("09:15"), dated_chat("09:16"), *([user(words(700, seed))] for seed in range(2))]
    return server, [server.post(CHAT, {"messages": chat, "max_tokens": 2})["timings"] for chat in chats]


def test_metrics_agree_with_the_replies(measured):
    server, timings = measured
    server.get("/cache/tree")
    values = samples(text_at(server, "/metrics"))
    assert values["llamacpp:prompt_tokens_total"] == sum(one["prompt_n"] for one in timings)
    assert values["llamacpp:prompt_tokens_cached_total"] == sum(one["cache_n"] for one in timings)
    assert values["llamacpp:n_tokens_max"] == max(one["cache_n"] + one["prompt_n"] + 2 for one in timings)
    assert values["llamacpp:n_decode_total"] >= 8 and values["llamacpp:n_busy_slots_per_decode"] == 1
    assert [values[f'reprise_cache_hits_total{{tier="{tier}"}}'] for tier in ("memory", "disk")] == [3, 1]
    assert values['reprise_cache_reused_tokens_total{tier="disk"}'] == timings[0]["cache_disk_n"] > 200
    assert values['reprise_requests_total{cause="client_changed"}'] == 1
    assert values['reprise_cache_wasted_tokens_total{cause="client_changed"}'] == timings[1]["cache_why"]["lost_n"]
    assert values['reprise_cache_evictions_total{tier="memory"}'] > 0
    assert 0 < values['reprise_cache_bytes{tier="memory"}'] <= values['reprise_cache_budget_bytes{tier="memory"}']
    assert values['reprise_cache_bytes{tier="disk"}'] > 0
    buckets = [value for name, value in values.items() if "_bucket" in name]
    assert buckets == sorted(buckets) and buckets[-1] == values["reprise_time_to_first_token_seconds_count"] == 4


@pytest.mark.skipif(PROMTOOL is None, reason="promtool is not installed")
def test_promtool_objects_to_nothing_but_llama_server_s_names(measured):
    server, _ = measured

    def check(text):
        return subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)

    usual, standard = text_at(server, "/metrics"), text_at(server, "/metrics?names=standard")
    assert (check(standard).returncode, check(standard).stderr) == (0, "")
    assert [name.replace("llamacpp:", "llamacpp_") for name in samples(usual)] == list(samples(standard))
    complaints = check(usual).stderr.splitlines()
    assert complaints and all(line.startswith("llamacpp:") for line in complaints)
