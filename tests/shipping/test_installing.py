"""The package as users get it: from a wheel or a git URL, outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from stand_ins import chat, stand_in

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv") or shutil.which("uv", path=ROOT / ".uv" / "bin")
CORE_BYTES = 75_000_000
SHIPPED = ("src", "pyproject.toml", "README.md", "LICENSE", ".gitignore")
needs_uv = pytest.mark.skipif(not UV, reason="scripts/test fetches uv")


def run(*command, code=0, **environment):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, env=env | environment, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == code, done.stderr
    return done


def copy_of_the_project():
    Path("clone").mkdir()
    for name in SHIPPED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, Path("clone", name), ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, "clone")
    return Path("clone").resolve()


def installed(requirement):
    """The folder of the new environment's commands. What it was installed from is then removed."""
    run(UV, "venv", "--python", sys.executable, place := Path("我的 环境").resolve())
    run(UV, "pip", "install", "--python", place, "--constraint", ROOT / "constraints.txt", requirement)
    shutil.rmtree("clone")
    return place / "bin"


def does_the_main_job(agency):
    article = json.loads(run(agency, "run", "content", "smart homes", "--twin", "--json", "--out", "out").stdout)
    assert (article["status"], set(article["output"])) == ("succeeded", {"article", "plan"})
    assert len(list(Path("out").iterdir())) == 3

    # The stand-in gives the twins' replies again, to the same prompts.
    replies = {}
    for step in ("brief", "facts", "draft", "plan"):
        history = json.loads(run(agency, "show", article["run"], step, "--json").stdout)["history"]
        for call in (entry for entry in history if entry.get("kind") == "model"):
            replies[call["input"][-1]["text"]] = call["result"]

    def reply(body):
        said = replies[body["messages"][-1]["content"]]
        return chat(said.get("text"), [(c["name"], json.loads(c["arguments"])) for c in said.get("calls", ())])

    with stand_in(reply) as server:
        done = run(agency, "run", "content", "smart homes", "--model", "openai:m", "--json", OPENAI_BASE_URL=server.url)
    assert json.loads(done.stdout)["output"] == article["output"]
    assert len(server.bodies) == article["usage"]["model_calls"]


@needs_uv
def test_the_wheel_holds_everything_is_small_and_runs_the_main_job():
    source = copy_of_the_project() / "src"
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    run(UV, "build", "--python", sys.executable, "clone", "--out-dir", "dist")  # the wheel is built from the sdist
    (wheel,), (sdist,) = Path("dist").glob("*.whl"), Path("dist").glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        assert files - set(zipped.namelist()) == set()
        assert files - {name.partition("/src/")[2] for name in tarred.getnames()} == set()
        assert any(name.endswith("/LICENSE") for name in zipped.namelist())

    commands = installed(wheel)
    shutil.rmtree("dist")

    libraries = commands.parent / "lib"
    assert sum(path.stat().st_size for path in libraries.rglob("*") if path.is_file()) < CORE_BYTES
    does_the_main_job(commands / "agency")
    run(commands / "agency", "new", "desk")
    run(commands / "agency", "run", "desk", "lamps", "--twin")
    run(commands / "agency", "schema")


@needs_uv
def test_from_a_git_url_it_runs_the_main_job_and_a_missing_extra_gives_a_command_that_works(team):
    clone = copy_of_the_project()
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        run("git", "-C", clone, *identity, *words)

    agency = installed(f"git+{clone.as_uri()}") / "agency"

    does_the_main_job(agency)
    desk = team("tools: {mail: {use: notify, url_env: MAIL}}\nflow: {a: {tool: mail, with: {body: Hello}}}")
    settings = {"MAIL": "json://localhost", "PATH": f"{Path(UV).parent}{os.pathsep}{os.environ['PATH']}"}
    fix = re.search("fix: run: (.*)", run(agency, "run", desk.folder, code=2, **settings).stderr)[1]
    run(*shlex.split(fix), UV_CONSTRAINT=str(ROOT / "constraints.txt"), **settings)
    assert run(agency, "check", desk.folder, **settings).stderr == ""


def test_nothing_says_to_install_it_by_the_name_that_someone_else_has_on_pypi():
    bare = re.compile(
        r"(install|uv add|uvx|pipx run|--from|--with)( +-\S+)* +['\"]?agency[-_]agents(?![\w/])(?!\S* ?@)"
    )
    paths = [*ROOT.glob("*.md"), *(path for name in ("docs", "src", "examples") for path in (ROOT / name).rglob("*"))]
    texts = {path: path.read_text("utf-8") for path in paths if path.suffix in (".md", ".py", ".yaml", ".html")}

    assert bare.search('pip install -U "agency-agents[web]"')
    assert [path for path, text in texts.items() if bare.search(text)] == []
