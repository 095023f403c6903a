"""A user's copy of the ops agency, and what its roles might say."""

import shutil

from support import Team

from agency_agents import Script
from agency_agents.definition.load import find

RESTART, NONE = {"type": "restart"}, {"type": "none"}
YES = {"decision": "APPROVED", "reason": "The clause allows it.", "evidence_id": "P1"}


def copy_of_ops(folder, *edits):
    text = (shutil.copytree(find("ops"), folder) / "agency.yaml").read_text("utf-8")
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return Team(folder, text)


def scale(replicas):
    return {"type": "scale", "replicas": replicas}


def set_image(image):
    return {"type": "set_image", "container": "app", "image": image}


def assessed(action, risk="low"):
    return {"finding": "Its workers hang.", "action": action, "risk": risk}


def agreeing(action, risk="low", **others):
    """The assessor proposes this, and everyone else is for it."""
    member = {"reason": "It would help.", "decision": "proceed", "confidence": 1}
    said = {"assessor": assessed(action, risk), "auditor": YES, "reliability": member, "security": member} | others
    return Script(**{role: reply if isinstance(reply, list) else lambda _, r=reply: r for role, reply in said.items()})
