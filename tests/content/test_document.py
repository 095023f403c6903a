"""A deliverable, printed as a document."""

from support import cli

ECHO = """
input: {value: object}
flow:
  same: {tool: echo, with: {value: "{{ input.value }}"}}
"""
TOOLS = """
@tool(effect="read")
def echo(value: dict) -> dict:
    return value
"""


def printed(team, value):
    agency = team(ECHO, tools=TOOLS)
    return cli("show", agency.run({"value": value}).run).stdout


def test_titles_lists_and_tables_take_their_usual_form(team):
    rows = [{"plan": "A|B", "price": 5}, {"plan": "专业版", "price": 9}]
    page = printed(team, {"title": "Prices", "body": "Two plans.", "tags": ["a", "b"], "all_plans": rows})
    assert (
        "# Prices\n\nTwo plans.\n\n**Tags:** a, b\n\n## All plans\n\n"
        "| Plan | Price |\n| --- | --- |\n| A\\|B | 5 |\n| 专业版 | 9 |\n"
    ) in page


def test_markup_and_control_characters_stay_text(team):
    page = printed(team, {"text": "1 < 2 <script>x</script> ![i](http://localhost/i.png) \x1b[2J"})
    assert "1 < 2 &lt;script>x&lt;/script> !\\[i](http://localhost/i.png) \\u001b[2J" in page


def test_a_field_after_a_section_does_not_read_as_part_of_it(team):
    page = printed(team, {"标题": "灯", "章节": [{"标题": "价格", "正文": "不贵。"}], "结论": "买。", "ids": [None, 4]})
    assert "# 灯\n\n## 价格\n\n不贵。\n\n## 结论\n\n买。\n\n## Ids\n\n- 4\n" in page


def test_a_list_of_texts_is_paragraphs_however_short(team):
    assert "\n\nOne.\n\nTwo.\n" in printed(team, {"body": [{"text": "One."}, {"text": "Two."}]})
