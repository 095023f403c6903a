"""LangGraph: a StateGraph, checkpointed to SQLite before each step. A node with tools is a LangChain agent."""

from contextlib import asynccontextmanager
from typing import TypedDict
from uuid import uuid4

import work
from adapters.typed import model_of, plain, prompt
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

model = ChatOpenAI(model=work.MODEL, base_url=work.URL, api_key="unused")


def action(name, node):
    if node.tools:
        from langchain.agents import create_agent

        agent = create_agent(model, node.tools, system_prompt=node.instructions, response_format=model_of(node))
    else:
        structured = model.with_structured_output(model_of(node))

    async def act(state):
        user = ("user", prompt(state["text"], [state[f"{read}_output"] for read in node.reads]))
        if node.tools:
            ended = await agent.ainvoke({"messages": [user]})
            output = ended["structured_response"] if node.output else ended["messages"][-1].content
        else:
            output = await structured.ainvoke([("system", node.instructions), user])
        return {f"{name}_output": plain(output)}

    return act


@asynccontextmanager
async def team(flow):
    builder = StateGraph(TypedDict("State", {"text": str} | {f"{name}_output": dict for name in flow}))
    for name, node in flow.items():
        builder.add_node(name, action(name, node))
        builder.add_edge(list(node.reads) if node.reads[1:] else (*node.reads, START)[0], name)

    async def run(text, name=None, resume=False):
        config = {"configurable": {"thread_id": name or str(uuid4())}}
        state = await graph.ainvoke(None if resume else {"text": text}, config, durability="sync")
        return state[f"{[*flow][-1]}_output"]

    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        graph = builder.compile(checkpointer=saver)
        yield run
