"""``loopfuse run``: give a task to a guarded agent."""

import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from loopfuse._values import printable
from loopfuse.cli import options
from loopfuse.cli.terminal import complain, notify, print_json
from loopfuse.errors import ConfigError
from loopfuse.verdict import Action

if TYPE_CHECKING:
    from loopfuse._session.events import SessionEvent
    from loopfuse.agent import Result
    from loopfuse.step import Spending

_EXIT = {"done": 0, "failed": 2, "stopped": 3}


def run(
    prompt: Annotated[str, typer.Argument(help="The task.", show_default=False)],
    model: Annotated[
        list[str],
        Option(metavar="NAME", help="The model. Repeat it for stronger ones, to use after a loop."),
    ],
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Default: OPENAI_BASE_URL, or else OpenAI.")
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")] = None,
    tools: Annotated[
        str | None, Option(metavar="MODULE", help="A module or .py file of tool functions.")
    ] = None,
    fallback: Annotated[
        list[str] | None, Option(metavar="NAME", help="A model to use if the first is down.")
    ] = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="Budget of steps.")] = None,
    max_seconds: Annotated[float | None, Option(metavar="N", help="Budget of time.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Budget of tokens in all.")] = None,
    max_cost: Annotated[float | None, Option(metavar="USD", help="Budget of money.")] = None,
    context_tokens: Annotated[
        int | None, Option(metavar="N", help="Keep each request within this many tokens.")
    ] = None,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
) -> None:
    """Give a task to a guarded agent, on any OpenAI-compatible server. The key: OPENAI_API_KEY."""
    from loopfuse.agent import Agent, Endpoint, Router
    from loopfuse.detector import Detector

    limits = {"steps": max_steps, "seconds": max_seconds, "tokens": max_tokens, "cost": max_cost}
    budget = {name: limit for name, limit in limits.items() if limit is not None}
    settings = options.load_config(preset, config).derive(budget=budget)
    # What a tool prints must not end up in the answer or the JSON.
    with redirect_stdout(sys.stderr):
        agent = Agent(
            Router(model),
            _load_tools(tools) if tools else (),
            system=system,
            endpoint=Endpoint(base_url, fallbacks=fallback or ()),
            detector=Detector(settings),
            context_tokens=context_tokens,
        )
        agent.detector.subscribe(_show_step)
        result = agent.run(prompt)
    if as_json:
        print_json(_as_json(result))
    elif result.steps or result.error is None:
        _show_result(result)
    if result.error:
        complain(result.error)
    raise typer.Exit(_EXIT[result.status])


def _load_tools(name: str) -> list[Callable[..., Any]]:
    """The functions in the module's ``__all__``, or else the public ones that it defines."""
    path = Path(name)
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    if path.suffix == ".py" and not path.is_file():
        raise ConfigError(f"{name}: no such file")
    sys.path.insert(0, str(folder.absolute()))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ConfigError(f"cannot import {name}: {type(error).__name__}: {error}") from None
    if path.suffix == ".py" and Path(getattr(module, "__file__", "")).resolve() != path.resolve():
        raise ConfigError(f"{name}: Python has another module named {module_name}; rename the file")
    listed = getattr(module, "__all__", None)
    found: list[Callable[..., Any]] = [
        value
        for key, value in vars(module).items()
        if inspect.isroutine(value)
        and (key in listed if listed else value.__module__ == module_name and key[0] != "_")
    ]
    if not found:
        raise ConfigError(f"{name} defines no public function to use as a tool")
    return found


def _show_step(event: "SessionEvent") -> None:
    if event.type == "step" and event.step:
        verdict, names = event.verdict, ", ".join(call.name for call in event.step.calls)
        if names:
            notify(f"step {verdict.step}: {names}", "dim")
        if verdict.action is Action.NUDGE:
            notify(f"nudge: {verdict.reason}", "yellow")


def _show_result(result: "Result") -> None:
    for line in result.answer.removesuffix(result.error or "").rstrip().splitlines():
        print("\t".join(map(printable, line.split("\t"))), flush=True)
    if result.status == "stopped":
        notify(f"stopped: {result.verdict.reason}", "red")
    for model, usage in result.usage.by_model.items():
        cost = "price unknown" if usage.cost is None else f"${usage.cost:.4f}"
        tokens = f"{'about ' * usage.estimated}{usage.tokens:,} tokens"
        notify(f"{model}: {tokens}, {cost}", "dim")


def _as_json(result: "Result") -> dict[str, Any]:
    by_model = {model: _spending_as_json(usage) for model, usage in result.usage.by_model.items()}
    return {
        "status": result.status,
        "answer": result.answer,
        "error": result.error,
        "verdict": result.verdict.model_dump(mode="json"),
        "steps": result.steps,
        "escapes": result.escapes,
        "usage": _spending_as_json(result.usage) | {"by_model": by_model},
        "messages": result.messages,
    }


def _spending_as_json(usage: "Spending") -> dict[str, Any]:
    keys = ("input_tokens", "output_tokens", "tokens", "cost", "estimated")
    return {key: getattr(usage, key) for key in keys}
