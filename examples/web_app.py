"""An agency inside a FastAPI app: a refund is proposed at once, and paid when a person approves.

    uvicorn web_app:app --app-dir examples

A waiting run holds nothing in memory, so the app may restart between the two requests.
"""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from agency_agents import Agency, AgencyError, Result, Role, Step, tool


class Complaint(BaseModel):
    order: str
    text: str = Field(max_length=5000)


class Proposal(BaseModel):
    reason: str = Field(max_length=300)
    cents: int = Field(ge=0, le=10_000)


PAID: dict[str, tuple[str, int]] = {}


@tool(effect="idempotent")
async def refund(order: str, cents: int, idempotency_key: str) -> str:
    """Pay a refund."""
    PAID[idempotency_key] = (order, cents)
    return "paid"


clerk = Role("clerk", "Propose a fair refund for the complaint, or 0 if none is due.", output=Proposal)
agency = Agency(
    name="refunds",
    input=Complaint,
    flow={
        "proposal": Step(clerk, reads=["input.text"], on_failure="fail"),
        "payment": Step(
            refund, when="proposal.cents > 0", with_={"order": "{{ input.order }}", "cents": "{{ proposal.cents }}"}
        ),
    },
    output="proposal",
    budget={"model_calls": 5},
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agency:  # all requests share its store and its connections
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(AgencyError)
async def refused(request: Request, error: AgencyError) -> JSONResponse:
    return JSONResponse({"error": error.code}, 400)


def shown(result: Result) -> dict[str, object]:
    questions = [{"id": question.id, "text": question.text} for question in result.questions]
    return {"run": result.run, "status": result.status, "proposal": result.output, "questions": questions}


@app.post("/complaints")
async def complain(complaint: Complaint) -> dict[str, object]:
    return shown(await agency.run_async(complaint, outside=True))


@app.post("/questions/{id}/{choice}")
async def decide(
    id: str, choice: Literal["approve", "reject"], staff_key: Annotated[str, Header()]
) -> dict[str, object]:
    """Put your own sign-in here: whoever complains must not be able to approve."""
    expected = os.environ.get("STAFF_KEY")
    if not expected or not secrets.compare_digest(staff_key.encode(), expected.encode()):
        raise HTTPException(403)
    return shown(await agency.answer_async(id, choice, by="staff"))
