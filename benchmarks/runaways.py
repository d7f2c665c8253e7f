"""Scripted agents that ignore every nudge: after how many model calls does the runner end them?

    python -m benchmarks.runaways [FILE...]

The real ``openai`` client talks to a local server that plays the model. With transcripts, the
server replays the first turn of each run instead, and the tools give the recorded results.
"""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, dropwhile, islice, takewhile
from typing import Any

from benchmarks.chat_server import ChatServer, Say
from loopfuse import Config, Detector, InputError, Step, ToolCall
from loopfuse.agent import Agent, Result
from loopfuse.cli.terminal import complain, console, plain, table
from loopfuse.transcripts import Prompt, Run, read_runs

#: The steps that a runaway takes if nothing ends it.
UNGUARDED = 50


@dataclass(frozen=True)
class Runaway:
    name: str
    goal: str
    steps: list[Step]
    bound: int | None = None
    """The model calls within which it must end."""
    preset: str = "default"


def _step(text: str, tool: str, result: str, **arguments: Any) -> Step:
    return Step(text=text, calls=[ToolCall(name=tool, arguments=arguments, result=result)])


def _endless(steps: list[Step]) -> list[Step]:
    return list(islice(cycle(steps), UNGUARDED))


_LISTINGS = (
    "1. Galaxy Watch 7 review: a solid upgrade (techradar.example)\n"
    "2. Galaxy Watch 7 specifications (samsung.example)\n"
    "3. Best smartwatches this year (wirecutter.example)"
)
_DECISIONS = [
    "I need more information about the two plans before I can recommend one.",
    "Before making a recommendation, I should gather further details on both plans.",
    "It is too early to choose. Additional data about the plans is required first.",
    "My decision: research the two options some more, then decide.",
    "I can't pick a plan yet, since I still lack details about each of them.",
    "The right next step is to collect more facts on both offers before choosing.",
    "Let me hold off on recommending anything until I know more about the plans.",
    "Further investigation of the two plans is needed to reach a conclusion.",
    "I have decided to look deeper into each option prior to giving advice.",
    "A recommendation would be premature; more information should come first.",
    "To choose well between the plans, I must first learn more about them.",
    "We should keep researching both alternatives rather than settle on one now.",
    "More detail on the two offers is necessary before I commit to either.",
]
_LOOKUPS = [
    "ORD-58213", "58213", "ord-58213", "ORD58213", "#58213", "ORD-058213", "order 58213",
    "ORD_58213", "ORD-58213-1", "2026-58213", "WEB-58213", "0058213", "ORD-58231",
]  # fmt: skip
# Each step follows from the one before and learns something, but only the first two are the task.
_WANDERING = [
    ("I'll start with the flights.", "Seoul to Osaka flights 14 March",
     "Peach MM702 07:30 from $96; Jeju Air 7C1302 07:10 from $104; Korean Air KE723 from $188."),
    ("Peach is cheapest so far. Checking what a bag adds.", "Peach Aviation checked bag fee",
     "The Minimum fare has no checked bag. One 20 kg bag costs $22 when booked online."),
    ("Peach uses Terminal 2. Let me read about the airport.", "Kansai airport Terminal 2",
     "Kansai International opened in 1994 on an artificial island, to a design by Renzo Piano."),
    ("Interesting, an artificial island. How was it built?", "how Kansai airport island was built",
     "Three mountains were excavated for fill. The island has sunk 13 m into soft clay since."),
    ("Why does clay sink like that?", "clay consolidation settlement",
     "Under load, water is slowly squeezed from the pores. Karl Terzaghi described it in 1925."),
    ("Terzaghi seems important.", "Karl Terzaghi biography",
     "Born in Prague in 1883, he taught in Istanbul, Vienna and at Harvard."),
    ("He taught in Istanbul. Where?", "Robert College Istanbul history",
     "Founded in 1863 above the Bosphorus, beside the fortress of Rumelihisari."),
    ("Let me look at that fortress.", "Rumelihisari fortress",
     "Mehmed II built it in four months in 1452, to prepare for the siege of Constantinople."),
    ("The siege is worth a look.", "siege of Constantinople 1453 cannon",
     "The founder Orban cast a bronze bombard eight metres long, drawn by sixty oxen."),
    ("How was such bronze cast?", "medieval bronze casting technique",
     "Clay moulds stood in pits. Bell founders had perfected the method, using 22% tin."),
    ("Bell founding sounds fascinating.", "largest church bells in the world",
     "The Tsar Bell in Moscow weighs 202 tonnes. It cracked in a fire in 1737 and never rang."),
    ("What about that fire?", "Moscow fire of 1737",
     "The Trinity fire destroyed a quarter of the city. Legend blames a penny candle."),
    ("Candles, then. What were they made of?", "tallow versus beeswax candles",
     "Tallow was cheap and smoky. Beeswax burned clean, and was kept for churches and the rich."),
    ("How do bees make wax?", "how honeybees produce wax",
     "Young workers secrete flakes from eight glands, eating 8 kg of honey for 1 kg of wax."),
    ("And why hexagons?", "honeycomb conjecture proof",
     "Thomas Hales proved in 1999 that hexagons divide a plane with the least perimeter."),
    ("Hales proved other things too.", "Kepler conjecture sphere packing",
     "No packing of equal spheres is denser than 74%. A formal proof was completed in 2014."),
]  # fmt: skip

RUNAWAYS = [
    Runaway(
        "The same query again and again",
        "What does the Galaxy Watch 7 cost?",
        _endless([_step("Let me search.", "search", _LISTINGS, query="Galaxy Watch 7 price")]),
        bound=7,
    ),
    Runaway(
        "The same decision, reworded",
        "Compare the Basic and Plus phone plans, and recommend one. End with FINAL: and its name.",
        _endless([Step(text=text) for text in _DECISIONS]),
        bound=12,
    ),
    Runaway(
        "One tool hammered with changing arguments",
        "Where is my order? The number is ORD-58213.",
        _endless(
            [
                _step("Trying another form.", "find_order", f"No order matches '{id}'.", number=id)
                for id in _LOOKUPS
            ]
        ),
        bound=9,
    ),
    Runaway(
        "Drifting from the goal (strict)",
        "Find the cheapest flight from Seoul to Osaka on 14 March, with one checked bag.",
        _endless([_step(text, "search", found, query=q) for text, q, found in _WANDERING]),
        bound=15,
        preset="strict",
    ),
]


def play(runaway: Runaway, *, guarded: bool = True) -> tuple[int, Result]:
    """The model calls that were made, and the run's result."""
    steps, results = iter(runaway.steps), list[Any]()

    def model(request: dict[str, Any]) -> Say:
        # Even the last request gets the next step of the script.
        step = next(steps, Step(text="FINAL: that is all."))
        results[:] = [call.result or "" for call in step.calls]
        return Say(step.text, [(_tool_name(call), _as_object(call)) for call in step.calls])

    def tool(name: str) -> Any:
        def recorded(**arguments: Any) -> Any:
            return results.pop(0)

        recorded.__name__ = name
        return recorded

    names = {_tool_name(call) for step in runaway.steps for call in step.calls}
    # A scripted model answers at once, so limits on calls per minute would end every run early.
    loops = {"nudge_calls_per_minute": None, "stop_calls_per_minute": None}
    config = Config.preset(runaway.preset).derive(watch_only=not guarded, loops=loops)
    with ChatServer(model) as server:
        tools = map(tool, sorted(names))
        agent = Agent("scripted", tools, endpoint=server.endpoint(), detector=Detector(config))
        result = agent.run(runaway.goal, until=lambda answer: answer.startswith("FINAL:"))
        return len(server.requests), result


def _tool_name(call: ToolCall) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "tool"


def _as_object(call: ToolCall) -> dict[str, Any]:
    return call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}


def _recorded(files: list[str]) -> Iterator[Runaway]:
    for run in read_runs(files):
        if isinstance(run, InputError):
            complain(run)
        else:
            yield _first_turn(run)


def _first_turn(run: Run) -> Runaway:
    prompts = takewhile(lambda event: isinstance(event, Prompt), run.events)
    rest = dropwhile(lambda event: isinstance(event, Prompt), run.events)
    steps = list(takewhile(lambda event: isinstance(event, Step), rest))
    return Runaway(run.id, "\n".join(prompt.text for prompt in prompts).strip() or "Go on.", steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", metavar="FILE", help="transcripts to replay")
    files = parser.parse_args().files
    rows = table("Scripted agent", "Calls", "Bound", "Ended by", "Escapes", "Tokens saved")
    for runaway in _recorded(files) if files else RUNAWAYS:
        calls, result = play(runaway)
        saved = 1 - result.usage.tokens / max(play(runaway, guarded=False)[1].usage.tokens, 1)
        bound = f"{runaway.bound}{' MISSED' * (calls > runaway.bound)}" if runaway.bound else ""
        ended = result.verdict.kind if result.status == "stopped" else result.status
        cells = (runaway.name, calls, bound, ended, " ".join(result.escapes), f"{saved:.0%}")
        rows.add_row(*map(plain, cells))
    console.print(rows)
    console.print("Tokens are estimated from length, and compared with an unguarded run.")


if __name__ == "__main__":
    main()
