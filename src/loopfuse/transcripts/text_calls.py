"""Tool calls written as text, as in ReAct, whose output comes back in a user message."""

import re
from typing import NamedTuple

from loopfuse._values import fields, first, parsed
from loopfuse.transcripts.blocks import new_call
from loopfuse.transcripts.limits import MAX_CALLS
from loopfuse.transcripts.model import CallPart, Message

_ACTION = re.compile(r"^Action(?: \d{1,4})?:", re.MULTILINE)
_INPUT = re.compile(r"^Action(?: \d{1,4})? Input(?: \d{1,4})?:", re.MULTILINE)
_BRACKETS = re.compile(r"(\w{1,64})\[(.*)\]", re.DOTALL)
_OBSERVATION = re.compile(r"observation(?: \d{1,4})?:", re.IGNORECASE)
_WRAPPER = re.compile(
    r"<((?:tool|function)[_-](?:response|result|output)s?|observation|output|returncode)[ >]"
)
_SHELLS = {"", "bash", "sh", "shell", "mswea_bash_command"}


class TextAction(NamedTuple):
    thought: str
    calls: list[CallPart]
    unambiguous: bool
    """No reply to a person looks like this, so whatever answers it is the tool's output."""


def find_action(text: str) -> TextAction | None:
    """The calls that a reply spells out, if it has the form of one that does."""
    if "<function=" in text or "<tool_call>" in text:
        return _xml_calls(text)
    if "Action" in text and (match := _ACTION.search(text)):
        return _react(text[: match.start()].strip(), text[match.end() :].strip())
    return find_shell_block(text) if text.rstrip().endswith("```") else None


def find_shell_block(text: str) -> TextAction | None:
    """A reply with exactly one shell block, as SWE-agent and mini-swe-agent ask for."""
    parts = f"\n{text}".split("\n```")
    if len(parts) != 3:
        return None
    language, _, command = parts[1].partition("\n")
    if language.strip() not in _SHELLS:
        return None
    return TextAction((parts[0] + parts[2]).strip(), [shell_call(command)], False)


def shell_call(command: str) -> CallPart:
    return CallPart("bash", {"command": command.strip()})


def _react(thought: str, action: str) -> TextAction | None:
    if match := _INPUT.search(action):
        name, arguments = action[: match.start()].strip(), action[match.end() :].strip()
    elif match := _BRACKETS.fullmatch(action):
        name, arguments = match.groups()
    else:
        return TextAction(thought, [CallPart("action", action)], False)
    is_answer = name.lower() in ("finish", "final answer")
    return TextAction(thought, [new_call(name, arguments, None)], not is_answer)


def _xml_calls(text: str) -> TextAction | None:
    calls = []
    for body in _between(text, "<function=", "</function>"):
        pairs = (part.partition(">") for part in _between(body, "<parameter=", "</parameter>"))
        arguments = {key: value.strip("\n") for key, _, value in pairs}
        calls.append(new_call(body.partition(">")[0], arguments, None))
    for body in () if calls else _between(text, "<tool_call>", "</tool_call>"):
        made = fields(parsed(body))
        calls.append(new_call(made.get("name"), first(made, "arguments") if made else body, None))
    thought = text.partition("<tool_call>")[0].partition("<function=")[0]
    return TextAction(thought.strip(), calls, True) if calls else None


def _between(text: str, opening: str, closing: str) -> list[str]:
    parts = (part.partition(closing) for part in text.split(opening, MAX_CALLS + 1)[1:])
    return [body for body, closed, _ in parts if closed]


def find_outputs(message: str, reply: Message) -> list[str]:
    """The tool outputs in the user message after a reply. There are none if it is a prompt."""
    text = message.strip()
    if match := _OBSERVATION.match(text):
        return [text[match.end() :].strip()]
    if match := _WRAPPER.match(text):
        bodies = _between(text, f"<{match[1]}>", f"</{match[1]}>")
        is_whole = bodies and text.endswith(f"</{match[1]}>")
        return [body.strip() for body in bodies] if is_whole else [text]
    action = None if reply.calls else find_action(reply.text)
    if action and (text.endswith("\nbash-$") or _WRAPPER.search(text)):
        return [text]
    return [message] if action and action.unambiguous else []
