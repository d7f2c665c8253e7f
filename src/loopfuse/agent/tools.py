"""Plain typed functions as tools."""

import inspect
import math
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from loopfuse._detection.text import excerpt
from loopfuse._session.scopes import ToolScope, inside
from loopfuse._values import as_text
from loopfuse.agent.messages import Message
from loopfuse.agent.threads import call_user_function
from loopfuse.errors import ConfigError
from loopfuse.guards import guard
from loopfuse.session import Session
from loopfuse.step import ToolCall
from loopfuse.verdict import MARK, LoopDetected

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_RUN = f"{MARK} This call was not run, because the run was stopped."


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = name = getattr(function, "__name__", repr(function))
        if not callable(function) or not _NAME.fullmatch(name):
            raise ConfigError(f"a tool is a function named in ASCII letters, which {name} is not")
        self._function = function
        self.is_async = inspect.iscoroutinefunction(function)
        try:
            every = inspect.signature(function, eval_str=True).parameters.values()
            self._parameters = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
            config = ConfigDict(extra="allow" if takes_any else "forbid")
            # Under aliases, as a parameter may be named like something of pydantic's own.
            hints: dict[str, Any] = {f"p{n}": _field(p) for n, p in enumerate(self._parameters)}
            self._arguments = create_model(name, __config__=config, **hints)
            schema = self._arguments.model_json_schema()
        except (PydanticUserError, NameError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise ConfigError(f"the type hints of {name} give no JSON schema: {cause}") from None
        described = {"name": name, "description": inspect.getdoc(function) or ""}
        self.schema = {"type": "function", "function": described | {"parameters": schema}}

    def call(self, /, **arguments: Any) -> Any:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise TypeError(f"bad arguments for {self.name}. {'; '.join(faults)}") from None
        values = [(p, vars(checked)[f"p{n}"]) for n, p in enumerate(self._parameters)]
        result = self._function(
            *(value for p, value in values if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY},
            **checked.model_extra or {},
        )
        return list(result) if isinstance(result, Iterator) else result

    async def acall(self, /, **arguments: Any) -> Any:
        return await self.call(**arguments)


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, Field(alias=parameter.name)], default


class Toolbox:
    """Describes tools to a model, and runs its calls under the tool guard."""

    def __init__(self, functions: Iterable[Callable[..., Any]], timeout: float | None) -> None:
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"tool_timeout must be a number of seconds above 0, not {timeout!r}")
        self._timeout = timeout or math.inf
        self._tools: dict[str, _Tool] = {}
        for tool in map(_Tool, functions):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ConfigError(f"two tools are named {tool.name}")
        self.schemas: list[Message] = [tool.schema for tool in self._tools.values()]

    async def run(self, call: ToolCall, session: Session, seconds_left: float) -> ToolCall:
        """The call with its result as text. Whatever goes wrong is a result too."""
        try:
            # A guard on the function itself then leaves the call to the one in ``_call``.
            with inside(ToolScope(session, reported=tuple)):
                result = await self._call(call, session, min(self._timeout, seconds_left))
            text = result if isinstance(result, str) else _json(result)
        except Exception as error:
            # A sub-agent's stop is the failure of a tool; that of this session is not.
            if isinstance(error, LoopDetected) and session.check(call).kind is error.verdict.kind:
                return call.model_copy(update={"result": _NOT_RUN})
            text = "".join(traceback.format_exception_only(error)).strip()
            return call.model_copy(update={"result": text, "error": True})
        return call.model_copy(update={"result": text})

    async def _call(self, call: ToolCall, session: Session, seconds: float) -> Any:
        if seconds <= 0:
            return _NOT_RUN
        tool = self._tools.get(call.name)
        if tool is None:
            raise LookupError(
                f"no tool {call.name!r}. There are: {', '.join(self._tools) or 'none'}"
            )
        if not isinstance(call.arguments, dict):
            raise TypeError(
                f"the arguments are no JSON object: {excerpt(as_text(call.arguments), 200)}"
            )
        guarded = guard(
            tool.acall if tool.is_async else tool.call,
            session=session,
            name=tool.name,
            timeout=seconds if seconds < math.inf else None,
            on_nudge=lambda result, _: result,
        )
        if tool.is_async:
            return await guarded(**call.arguments)
        # A sync decorator may hide an async function.
        return await call_user_function(partial(guarded, **call.arguments))


def _json(result: object) -> str:
    try:
        return to_json(result, fallback=str).decode()
    except ValueError:  # Bytes that are no text, or a value that holds itself.
        return as_text(result)
