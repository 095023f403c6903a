"""Files, paths and locales as people have them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import AGENCY, cli

ROWS = (
    "input: {request: string, count: integer?, day: {type: string?, format: date}}\nflow: {a: {value: '{{ input }}'}}"
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Orders for May\n\nrequest,count\nlamps,3\n", "not named until line 3"),
        ("sep=;\nrequest;count\nlamps;3\n", "not named until line 2"),
        ("request,count\nlamps,3\ndesks,4\n合计,7\n", "rows.csv:4: the last row, '合计', is a sum"),
        ("request;count\nlamps;2.000\n", "with no unit or thousands separator"),
        ("request,day\nlamps,01/02/2027\n", "write a date as YYYY-MM-DD"),
    ],
)
def test_a_spreadsheets_habit_is_named_and_starts_no_run(team, text, said):
    Path("rows.csv").write_text(text, "utf-8")

    done = cli("run", team(ROWS).folder, "--input-file", "rows.csv")

    assert done.returncode == 2
    assert said in done.stderr


def test_a_whole_number_with_a_point_is_whole(team):
    assert repr(team(ROWS).run({"request": "lamps", "count": "12.0"}).output["count"]) == "12"


@pytest.mark.parametrize(
    ("text", "fix"),
    [("```yaml\nflow: {}\n```", "remove the ``` lines"), ("name:\u00a0desk\n\nflow: {}", "on line 1, '\\xa0' is not")],
)
def test_yaml_from_a_chat_or_a_web_page_gets_its_cause(team, text, fix):
    assert fix in team(text).problems()[0].fix


def in_locale(name):
    """The environment of such a user, and how their shell and their disk spell a name."""
    if name == "C":
        return {"LC_ALL": "C"}, "utf-8"
    if not (shutil.which("localedef") and Path("/usr/share/i18n/locales/zh_CN").exists()):
        pytest.skip("Debian's locales package is not installed")
    Path("locales").mkdir()
    subprocess.run(["localedef", "-f", "GBK", "-i", "zh_CN", "locales/zh_CN.GBK"], check=True)
    return {"LC_ALL": "zh_CN.GBK", "LOCPATH": str(Path("locales").resolve())}, "gbk"


@pytest.mark.parametrize("locale", ["C", "GBK"])
def test_the_main_commands_work_with_chinese_paths_in_a_locale_that_is_not_utf8(locale):
    environment, encoding = in_locale(locale)
    environment = {name: value for name, value in os.environ.items() if name != "AGENCY_STORE"} | environment

    def spelt(text):
        return os.fsdecode(text.encode(encoding))

    def agency(*words, code=0):
        command = [*AGENCY, *map(spelt, words)]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
        assert done.returncode == code, done.stderr.decode()
        return json.loads(done.stdout) if "--json" in words else done.stdout.decode()

    (home := Path(spelt("我的 文档"))).mkdir()
    agency("new", "内容 团队", "--from", "content")
    files = {
        "资料 库/智能 家居.md": "# 智能家居\n\n智能家居的安装费用约为两万元。",
        "输入 表.csv": "request\n智能家居\n",
        ".env": "AGENCY_STORE=运行 记录\n",
    }
    for name, text in files.items():
        (home / spelt(name)).parent.mkdir(exist_ok=True)
        (home / spelt(name)).write_text(text, "utf-8-sig")
    given = ("内容 团队", "--twin", "--input", "docs=资料 库")

    waiting = agency("run", *given, "智能家居", "--pause-before", "plan", "--json", code=3)
    run = agency("answer", waiting["questions"][0]["id"], "continue", "--out", "成果 们", "--json")["run"]

    assert "智能 家居.md" in agency("show", run)
    assert "智能家居的安装费用" in next((home / spelt("成果 们")).glob("*.md")).read_text("utf-8")
    assert (home / spelt("运行 记录")).is_dir()
    agency("run", *given, "--input-file", "输入 表.csv", "--results", "结果 表.csv")
    agency("replay", run)
    agency("audit", "export", run, "--out", "审计 包.zip")
    agency("audit", "verify", "审计 包.zip")


def test_a_name_in_another_encoding_is_named_and_no_document_is_lost_to_one(team):
    desk = team("tools: {find: knowledge.search}\nflow: {a: {tool: find, with: {query: lamps}}}", writer="Write.")
    for name in ("说明", "介绍"):
        desk.write(os.fsdecode(f"knowledge/{name}.md".encode("gbk")), f"Lamps, in {name}.")

    assert len(desk.run().output) == 2

    desk.write(os.fsdecode("roles/写手.md".encode("gbk")), "Write.")
    done = cli("run", desk.folder)
    assert (done.returncode, "rename the file" in done.stderr) == (2, True)
