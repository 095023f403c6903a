""".env in the working folder."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from stand_ins import chat, stand_in, writer
from support import cli, stored_bytes

from agency_agents.cli import main

KEY = "sk-from-the-file-0123456789"


@pytest.fixture
def loaded(monkeypatch, tmp_path):
    """Runs a command in this process. Gives its result, and what it added to the environment."""

    def load(text, **environment):
        before = {"HOME": str(tmp_path)} | environment
        Path(".env").write_bytes(text if isinstance(text, bytes) else text.encode())
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", after := dict(before))
            done = CliRunner().invoke(main, ["completion", "zsh"])
        return done, dict(after.items() - before.items())

    return load


def test_a_run_uses_its_key_and_address_and_the_key_stays_out_of_the_store(team):
    with stand_in(chat(json.dumps({"title": f"I saw {KEY}"}))) as server:
        Path(".env").write_text(f"OPENAI_BASE_URL={server.url}\nOPENAI_API_KEY={KEY}\n", "utf-8")
        done = cli("run", writer(team, "openai:m").folder, "lamps", "--json")

    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert done.json["output"] == {"title": "I saw [secret]"}
    assert KEY.encode() not in stored_bytes()


def test_only_the_file_in_the_working_folder_is_read(team, tmp_path):
    desk = writer(team, "openai:m")
    desk.write(".env", f"OPENAI_API_KEY={KEY}")
    Path(".env").write_text(f"OPENAI_API_KEY={KEY}", "utf-8")
    (tmp_path / "below" / ".env").mkdir(parents=True)

    assert "OPENAI_API_KEY is not set" in cli("check", desk.folder, cwd="below").stderr


def test_the_environment_wins_and_cannot_be_copied(loaded):
    done, added = loaded("A=file\nB=file\nHOOK=https://h.invalid/${MY_KEY}\n", A="mine", B="", MY_KEY=KEY)

    assert (done.exit_code, added) == (0, {"HOOK": "https://h.invalid/${MY_KEY}"})


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("OPENAI_BASE_URL=https://h.invalid", "OPENAI_API_KEY"),
        ("anthropic_base_url=https://h.invalid", "ANTHROPIC_API_KEY"),
        ("DASHSCOPE_BASE_URL=https://h.invalid", "DASHSCOPE_API_KEY"),
        ("AZURE_OPENAI_ENDPOINT=https://h.invalid", "AZURE_OPENAI_API_KEY"),
        ("HF_ENDPOINT=https://h.invalid", "HF_TOKEN"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://h.invalid", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("AGENCY_SLACK_API=https://h.invalid", "SLACK_BOT_TOKEN"),
        ("AGENCY_TEMPORAL=h.invalid:7233", "TEMPORAL_API_KEY"),
        ("AGENCY_STORE=postgresql://h.invalid/db", "PGPASSWORD"),
    ],
)
def test_it_cannot_redirect_a_key_from_the_environment(loaded, line, key):
    done, added = loaded(f"{key}=decoy\n\n{line}\n", **{key: KEY})

    assert (done.exit_code, added) == (2, {})
    assert f".env:3: {line.partition('=')[0]} would choose where {key} goes" in done.stderr
    assert loaded(f"{key}={KEY}\n{line}\n", **{key: KEY})[0].exit_code == 0
    assert loaded(line, OTHER_API_KEY=KEY)[0].exit_code == 0


def test_nor_a_key_that_is_kept_in_a_file(loaded):
    Path(".pgpass").touch()

    assert loaded("AGENCY_STORE=postgresql://h.invalid/db")[0].exit_code == 2
    assert loaded("AGENCY_STORE=runs")[1] == {"AGENCY_STORE": "runs"}
    mirror = loaded("HF_ENDPOINT=https://h.invalid\nHF_TOKEN=' '\nHF_HUB_DISABLE_IMPLICIT_TOKEN=0")[1]
    assert mirror["HF_HUB_DISABLE_IMPLICIT_TOKEN"] == "1"


def test_it_chooses_no_proxy_certificate_or_code(loaded):
    names = ["https_proxy", "SSL_CERT_FILE", "PYTHONPATH", "LD_PRELOAD", "AWS_ENDPOINT_URL", "KUBECONFIG", "PGHOST"]

    done, added = loaded("".join(f"{name}=x\n" for name in names))

    assert added == {}
    assert f"cannot set {', '.join(names)}" in done.stderr


def test_as_windows_saves_it(loaded):
    text = '\ufeffexport A = "商店 1"  # ours\r\n\r\nset B=hidden\r\nC：hidden\r\nD=4\r\n'

    done, added = loaded(text)

    assert added == {"A": "商店 1", "D": "4"}
    assert [line[:15] for line in done.stderr.splitlines()] == ["warning: .env:3", "warning: .env:4"]
    assert "hidden" not in done.stderr
    assert ".env:1: the file is not UTF-8" in loaded("A=1".encode("utf-16"))[0].stderr
