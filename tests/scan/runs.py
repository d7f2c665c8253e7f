"""Small transcripts, and the command line, for the tests of scan and its report."""

import json
import subprocess
import sys

from typer.testing import CliRunner

from loopfuse.cli import app

COMMAND = [sys.executable, "-c", "from loopfuse.cli import main; main()"]
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def exchange(arguments, result, tool="search", **reply):
    call = {"id": "c", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call], **reply},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def looping(id="loop", steps=10, query="watch price", result="No results", **reply):
    messages = [{"role": "user", "content": f"Find this: {query}"}]
    return {"id": id, "messages": messages + steps * exchange({"q": query}, result, **reply)}


def healthy(id="healthy"):
    return {
        "id": id,
        "messages": [
            {"role": "user", "content": "What does the watch cost in euros?"},
            *exchange({"q": "watch price"}, "The Alto 3 sells for 249 dollars"),
            *exchange({"amount": 249, "to": "EUR"}, "229.10", tool="convert"),
            {"role": "assistant", "content": "About 229 euros."},
        ],
    }


def save(folder, *runs, name="runs.jsonl"):
    lines = (run if isinstance(run, str) else json.dumps(run) for run in runs)
    (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return folder / name


def without_model(folder, more=""):
    (folder / "plain.toml").write_text(f"semantic = false\n{more}")
    return f"--config={folder / 'plain.toml'}"


def loopfuse(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | options)
