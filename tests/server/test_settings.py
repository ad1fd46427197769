import re
import socket

import pytest

from kmeansd.runtime.settings import PREFIX, Settings
from tests.servers import ROOT, Command


def test_every_setting_has_help_and_is_documented():
    documented = re.findall(rf"^\| `{PREFIX}(\w+)` \|", (ROOT / "docs" / "server.md").read_text(), re.M)
    assert sorted(documented) == sorted(name.upper() for name in Settings.model_fields)
    assert all(field.description for field in Settings.model_fields.values())


def test_flags_come_before_variables(monkeypatch):
    monkeypatch.setenv("KMEANSD_PORT", "1")
    monkeypatch.setenv("KMEANSD_MAX_BODY_BYTES", "2MiB")
    settings = Settings.load(port="2", host=None)
    assert (settings.port, settings.host, settings.limits.body_bytes) == (2, "127.0.0.1", 2 * 2**20)


def test_a_kubernetes_service_link_is_not_taken_for_the_port(monkeypatch):
    monkeypatch.setenv("KMEANSD_PORT", "tcp://192.0.2.1:80")
    assert Settings.load().port == 8000


@pytest.mark.parametrize("mistake", ["KMEANSD_THREADS", "Cannot listen", "data folder"])
def test_a_server_that_cannot_start_says_why_in_one_line(tmp_path, mistake):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = {"port": taken.getsockname()[1], "threads": "all" if mistake == "KMEANSD_THREADS" else 1}
        with Command("serve", tmp_path / ("file" if mistake == "data folder" else "data"), **settings) as command:
            assert command.process.wait(120) == 1
            (line,) = command.output.splitlines()
    assert mistake in line


def test_a_blank_key_is_no_key():
    assert Settings.load(api_key=" \n").api_key is None
    assert Settings.load(api_key="secret\n").api_key.get_secret_value() == "secret"
