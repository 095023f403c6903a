"""What a decoder that we control is allowed to write."""

from stand_ins import LOOK, writer

from agency_agents import Call, Script


def test_a_list_of_prose_beside_quotes_may_hold_their_figures(team):
    said = "The lamp costs 38 euros."
    model = Script(writer=[Call("look", {"word": "lamp"}), {"quotes": [said], "cells": ["38 euros"]}])
    model.takes_choices = True
    tools = LOOK.replace('"赵箭 wrote of " + word', repr(said))
    agency = writer(team, "ollama:m", None, "tools: [look]", "output: {quotes: [quote], cells: [string]}", tools)

    assert agency.run("lamp", model).status == "succeeded"
    work = model.requests[1].frame.schema["anyOf"][0]
    assert work["properties"]["cells"]["items"]["x-figures"] == ["38"]
