"""Codex rollouts: Responses items, among events that repeat them and count their tokens."""

import re

from loopfuse._values import Fields, fields, name_of, parsed
from loopfuse.errors import InputError
from loopfuse.transcripts.assemble import assemble, is_tagged
from loopfuse.transcripts.formats import responses
from loopfuse.transcripts.model import Message, ResultPart, Run

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_HEADER = re.compile(r"(?:Chunk ID|Wall time|Exit code): .*\n(?:.*\n){0,5}?Output:(?:\n|$)")
_NOISE = ("Chunk ID:", "Wall time:", "Original token count:", "Total output lines:", "Output:")
_EXIT = re.compile(r"(?:Process exited with code|Exit code:) (-?\d+)")
#: In code mode, the model writes a script that calls the tools, and prints what they return.
_SCRIPT = re.compile(
    r"Script (completed|failed|terminated|running .*)\nWall time.*\nOutput:\n{0,2}"
)
#: An item of an unknown type is bookkeeping, unless it has one of these.
_CONTENT = ("call_id", "content", "arguments", "output")
_MAX_ANCESTORS = 16


def matches(record: Fields) -> bool:
    return record.get("type") in _TYPES and "payload" in record


def lineage(records: list[Fields]) -> list[str]:
    """The ids of a rollout's session, and of the sessions that it was forked from."""
    headers = (fields(r.get("payload")) for r in records if r.get("type") == "session_meta")
    ids = (name_of(header.get(key)) for header in headers for key in ("id", "forked_from_id"))
    return list(dict.fromkeys(filter(None, ids)))[:_MAX_ANCESTORS]


def read(records: list[Fields]) -> list[Run]:
    messages: list[Message] = []
    session = model = total = early_usage = None
    reply = None
    for record in filter(matches, records):
        payload = fields(record["payload"])
        if record["type"] == "session_meta":
            session = session or name_of(payload.get("id"))
        elif record["type"] == "turn_context":
            model = name_of(payload.get("model"))
        elif payload.get("type") == "token_count":
            # The same count comes again with every update of the rate limits.
            info = fields(payload.get("info"))
            if info and info.get("total_token_usage", info) != total:
                total = info.get("total_token_usage", info)
                if reply and reply.usage is None:
                    reply.usage = info.get("last_token_usage")
                else:
                    early_usage = info.get("last_token_usage")
        elif record["type"] == "response_item" and (message := _item(payload)):
            message.time = record.get("timestamp")
            if reply and reply is messages[-1] and message.continues(reply):
                reply.merge(message)
                continue
            if message.role == "reply":
                reply = message
                reply.model, reply.usage, early_usage = model, early_usage, None
            messages.append(message)
    return [Run(session or "", assemble(messages))]


def _item(payload: Fields) -> Message | None:
    message = responses.read(payload)
    if message is None and any(payload.get(key) for key in _CONTENT):
        raise InputError(f"an item has the unknown type {str(payload.get('type'))[:40]!r}")
    if message is None or message.aside:
        return None
    if message.role == "user":
        context = "# AGENTS.md instructions"
        message.texts = [t for t in message.texts if not (is_tagged(t) or t.startswith(context))]
    for result in message.results:
        _unwrap(result)
    return message


def _unwrap(result: ResultPart) -> None:
    """Strip what changes on every run of a command, and keep whether it failed."""
    if not isinstance(text := result.value, str):
        return
    script = _SCRIPT.match(text, 0, 1000)
    if script is None:
        result.value, failed = _command_output(text)
    else:
        body, failed = _command_output(text[script.end() :])
        lines = [_printed_result(line) for line in body.split("\n")]
        status = [] if script[1] == "completed" else [f"Script {script[1]}"]
        result.value = "\n".join([*status, *(line for line, _ in lines)])
        failed = failed or script[1] == "failed" or any(bad for _, bad in lines)
    result.error = failed or result.error


def _command_output(text: str) -> tuple[str, bool]:
    """The output without its header, and whether the command failed."""
    if header := _HEADER.match(text, 0, 1000):
        lines = [line for line in header[0].splitlines() if not line.startswith(_NOISE)]
        return _with_exit_code(lines, text[header.end() :])
    if text.startswith('{"output":') and (about := fields(fields(parsed(text)).get("metadata"))):
        lines = [f"Exit code: {about.get('exit_code', 0)}"]
        return _with_exit_code(lines, str(parsed(text)["output"]))
    return text, False


def _printed_result(line: str) -> tuple[str, bool]:
    """The same for a line of a script's output, which may be a command's result as JSON."""
    printed = fields(parsed(line)) if '"wall_time_seconds"' in line else {}
    if "wall_time_seconds" not in printed or "output" not in printed:
        return line, False
    code, session = printed.get("exit_code"), printed.get("session_id")
    status = f"Process running with session ID {session}" if code is None else f"Exit code: {code}"
    return _with_exit_code([status], str(printed["output"]))


def _with_exit_code(header: list[str], output: str) -> tuple[str, bool]:
    codes = {line: match[1] for line in header if (match := _EXIT.fullmatch(line))}
    text = "\n".join([*(line for line in header if codes.get(line) != "0"), output])
    return text, any(code != "0" for code in codes.values())
