"""Codex rollouts: Responses items, among events that repeat them and count their tokens."""

import re

from loopfuse._values import Fields, fields, name_of, parsed
from loopfuse.transcripts.assemble import assemble, is_tagged
from loopfuse.transcripts.formats import responses
from loopfuse.transcripts.model import Message, ResultPart, Run

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_HEADER = re.compile(r"(?:Chunk ID|Wall time|Exit code): .*\n(?:.*\n){0,5}?Output:(?:\n|$)")
_NOISE = ("Chunk ID:", "Wall time:", "Original token count:", "Total output lines:", "Output:")
_EXIT = re.compile(r"(?:Process exited with code|Exit code:) (-?\d+)")


def matches(record: Fields) -> bool:
    return record.get("type") in _TYPES and "payload" in record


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
    if message and message.role == "user":
        context = "# AGENTS.md instructions"
        message.texts = [t for t in message.texts if not (is_tagged(t) or t.startswith(context))]
    for result in message.results if message else ():
        _unwrap(result)
    return message


def _unwrap(result: ResultPart) -> None:
    """Strip what changes on every run of a command, and keep whether it failed."""
    text = result.value
    if not isinstance(text, str):
        return
    if header := _HEADER.match(text, 0, 1000):
        lines = [line for line in header[0].splitlines() if not line.startswith(_NOISE)]
        output = text[header.end() :]
    elif text.startswith('{"output":') and (about := fields(fields(parsed(text)).get("metadata"))):
        lines = [f"Exit code: {about.get('exit_code', 0)}"]
        output = str(parsed(text)["output"])
    else:
        return
    codes = {line: match[1] for line in lines if (match := _EXIT.fullmatch(line))}
    result.value = "\n".join([*(line for line in lines if codes.get(line) != "0"), output])
    result.error = any(code != "0" for code in codes.values()) or None
