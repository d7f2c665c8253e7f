"""Put a nudge into a history, in a form that every major provider accepts.

Mistral has refused a user message after a tool result. Gemini and Bedrock have refused text beside
results. So a nudge goes inside the last result, and is a user message only where there is none.
"""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from loopfuse._values import Fields, as_text, fields, first, items
from loopfuse.errors import InputError
from loopfuse.guards.tools import add_nudge
from loopfuse.transcripts.formats.langchain import kind_of

#: Responses items whose output is text or text parts. Those of other tools have a fixed structure.
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
#: Anthropic takes no text in a result that has one of these blocks.
_UNMIXED = ("search_result", "tool_reference")
#: The clients whose requests take dicts beside the objects of their replies.
_TAKE_DICTS = ("openai", "anthropic", "litellm", "groq", "ollama", "builtins")
_BEDROCK_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document"}


def nudged_end(messages: Sequence[Any], nudge: str) -> list[Any]:
    """What replaces the last message: a copy with the nudge, or it and a new user message."""
    if messages and (last := _with_nudge(messages[-1], nudge)) is not None:
        return [last]
    return [*messages[-1:], _user_message(messages, nudge)]


def _with_nudge(message: Any, nudge: str) -> Any:
    """A copy of a message that holds the nudge, or ``None`` if it has no place for one."""
    source = fields(message)
    if kind_of(source) and (key := next((k for k in ("kwargs", "data") if k in source), None)):
        body = _with_nudge({"type": kind_of(source), **source[key]}, nudge)
        return body and _changed(message, key, {**source[key], "content": body["content"]})
    if source.get("type") in _TEXT_OUTPUTS:
        return _changed(message, "output", _extended(source.get("output"), nudge, "input_text"))
    if (source.get("role") or kind_of(source)) in ("tool", "function") and "parts" not in source:
        return _changed(message, "content", _extended(source.get("content"), nudge))
    if source.get("role") in ("assistant", "model"):
        return None
    key = "parts" if "parts" in source else "content"
    blocks = items(source.get(key))
    for n in reversed(range(len(blocks))):
        if (result := _result_with_nudge(blocks[n], nudge)) is not None:
            return _changed(message, key, [*blocks[:n], result, *blocks[n + 1 :]])
    # Bedrock's roles must alternate, and Anthropic's results and the text after them are one turn.
    if _is_bedrock(source) or any(fields(block).get("type") == "tool_result" for block in blocks):
        kind = {} if _is_bedrock(source) else {"type": "text"}
        return _changed(message, key, [*blocks, {**kind, "text": nudge}])
    return None


def _result_with_nudge(block: Any, nudge: str) -> Any:
    """The same for one block of an Anthropic, Gemini or Bedrock message."""
    source = fields(block)
    if source.get("type") == "tool_result":
        content = source.get("content")
        if any(fields(part).get("type") in _UNMIXED for part in items(content)):
            return None
        return _changed(block, "content", _extended(content, nudge))
    for key in ("function_response", "functionResponse"):
        if answer := source.get(key):
            response = dict(fields(answer).get("response") or {})
            # Plain output comes wrapped in an object with one key.
            name, value = next(iter(response.items())) if len(response) == 1 else ("", None)
            is_text = name in ("output", "result", "content", "error") and type(value) is str
            response = {name: add_nudge(value, nudge)} if is_text else add_nudge(response, nudge)
            return _changed(block, key, _changed(answer, "response", response))
    if result := source.get("toolResult"):
        *earlier, last = items(result.get("content")) or [{"text": ""}]
        key = next((key for key in ("text", "json") if type(last.get(key)) in (str, dict)), "")
        ending = [{**last, key: add_nudge(last[key], nudge)}] if key else [last, {"text": nudge}]
        return {**block, "toolResult": {**result, "content": [*earlier, *ending]}}
    return None


def _extended(content: Any, nudge: str, kind: str = "text") -> Any:
    if isinstance(content, list | tuple) and content:
        return [*content, {"type": kind, "text": nudge}]
    return add_nudge(content if type(content) is dict else as_text(content or ""), nudge)


def _changed(value: Any, key: str, new: object) -> Any:
    if isinstance(value, Mapping):
        return {**value, key: new}
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: new})
    if not dataclasses.is_dataclass(value):
        raise _unknown(value)
    value = copy.copy(value)
    object.__setattr__(value, key, new)  # It may be frozen.
    return value


def _user_message(messages: Sequence[Any], nudge: str) -> Any:
    """A user message of the same kind as the others."""
    plain = {"role": "user", "content": nudge}
    if not messages:
        return plain
    last = messages[-1]
    source, packages = fields(last), {c.__module__.partition(".")[0] for c in type(last).__mro__}
    if "langchain_core" in packages:
        return import_module("langchain_core.messages").HumanMessage(nudge)
    if "parts" in source:
        content = {"role": "user", "parts": [{"text": nudge}]}
        if isinstance(last, Mapping):
            return content
        if any(c.__module__ == "google.genai.types" for c in type(last).__mro__):
            return import_module("google.genai.types").Content(**content)
        raise _unknown(last)
    if _is_bedrock(source):
        return {"role": "user", "content": [{"text": nudge}]}
    if kind_of(source) and "data" in source:
        return {"type": "human", "data": {"content": nudge}}
    if isinstance(last, Mapping) or type(last).__module__.partition(".")[0] in _TAKE_DICTS:
        return plain
    user = next((message for message in messages if fields(message).get("role") == "user"), None)
    if isinstance(user, Mapping) and isinstance(user.get("content"), str):
        return plain
    if isinstance(user, BaseModel) and "content" in type(user).model_fields:
        try:
            return type(user).model_validate(plain)
        except ValueError:
            pass
    raise _unknown(last)


def _is_bedrock(source: Fields) -> bool:
    """Converse blocks have no ``type``: their one key says what they are."""
    block = fields(next(iter(items(source.get("content"))), None))
    return first(block, "type") is None and not _BEDROCK_BLOCKS.isdisjoint(block)


def _unknown(message: object) -> InputError:
    return InputError(
        f"cannot add a nudge to a history of {type(message).__name__} objects: "
        "add verdict.message to the last tool result yourself"
    )
