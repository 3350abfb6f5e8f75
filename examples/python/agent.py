"""An agent of your own: the model comes from the gateway, and the tools from a session.

Usage: python3 agent.py "How many primes are there below a million?"
"""

import json
import os
import sys
from typing import Any

from toolserver import Session, ToolError, post

GATEWAY = os.environ.get("LLM_GATEWAY_URL", "http://localhost:8003")
MAX_ROUNDS = 10


def use(session: Session, call: dict[str, Any]) -> dict[str, Any]:
    """Runs a tool for the model, which reads a failure too and can try again."""
    print(call["name"], json.dumps(call["arguments"]), file=sys.stderr)
    message = {"role": "tool", "tool_call_id": call["id"]}
    try:
        return message | {"content": json.dumps(session.call(call["name"], call["arguments"]))[:16_000]}
    except ToolError as failure:
        return message | {"content": str(failure), "is_error": True}


def answer(session: Session, question: str) -> str:
    listed = json.loads(session.post("/get_available_tools"))["tools_json"]
    tools = [{"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in listed]
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for _ in range(MAX_ROUNDS):
        reply = json.loads(post(f"{GATEWAY}/generate", {"messages": messages, "tools": tools, "use_cache": False}))
        if not reply["tool_calls"]:
            return str(reply["content"])
        messages.append({"role": "assistant", "content": reply["content"], "tool_calls": reply["tool_calls"]})
        messages += [use(session, call) for call in reply["tool_calls"]]
    sys.exit(f"The model had no answer after {MAX_ROUNDS} rounds.")


if len(sys.argv) != 2:
    sys.exit(__doc__)
with Session() as sandbox:
    print(answer(sandbox, sys.argv[1]))
