import pytest
from helpers import KINDS, REPRISE, Client, tiny

from tools.server import Server


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def serve(tmp_path):
    """Starts servers that share this test's cache folder, and checks that each ends in good order."""
    servers = []

    def start(kind, *flags, model=None):
        command = [REPRISE, "serve", "-m", model or tiny(kind), "-c", "32768", "-t", "2", *map(str, flags)]
        servers.append(Server(command, tmp_path))
        return servers[-1]

    yield start
    assert [server.stop() for server in servers] == [0] * len(servers)


@pytest.fixture
def client(serve, kind):
    """A client of a fresh server, whose last answers must turn out to equal cold ones."""
    client = Client(serve(kind), chat_template_kwargs={"enable_thinking": False})
    yield client
    client.assert_equal_to_cold()
