"""Replay long runs through ``Memory``: the input tokens saved, and planted facts recalled.

    python -m benchmarks.recall [FILE...] [--budget TOKENS] [--runs N]

No language model takes part. Tokens are estimates, and a fact counts as recalled if it is in the
request that is built for a question about it.
"""

import argparse
import operator
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from loopfuse import Detector, InputError
from loopfuse.agent import Memory
from loopfuse.agent.messages import request_tokens
from loopfuse.cli.terminal import complain, console, table
from loopfuse.packaged import SCENARIOS
from loopfuse.transcripts import Run, read_runs, to_messages

Messages = list[dict[str, Any]]

#: Model-written: a fact, a question in other words, and what must come back.
FACTS = [
    ("The staging database listens on port 6543.", "How do I reach the test DB?", "6543"),
    ("Invoices must go to Ms Okonkwo in accounting.", "Who should receive the bill?", "Okonkwo"),
    ("The release freeze begins on 19 November.", "When must we stop shipping?", "19 November"),
    ("One of the guests is allergic to sesame.", "Is there any food to avoid?", "sesame"),
    ("The spare key is in locker B-417.", "How do we get in if we are locked out?", "B-417"),
    ("회의실 예약 번호는 KR-7731입니다.", "미팅룸을 어떤 번호로 잡아 두었지?", "KR-7731"),
    ("今回の予算の上限は48万円です。", "いくらまで使っていいですか？", "48万円"),
    ("备份文件保存在杭州的三号机房。", "数据的副本放在哪里？", "三号机房"),
]
SOURCES = ("said by the user", "inside a tool result")
_EARLY = 3


def replay(messages: Messages, memory: Memory, counts: Counter[str], seconds: list[float]) -> None:
    """Build the request before each reply, and count what it holds."""
    whole, before = 0, []
    for message in messages:
        if message["role"] == "assistant":
            started = time.perf_counter()
            request = memory.build()
            seconds.append(time.perf_counter() - started)
            size = request_tokens(request)
            same = len(list(takewhile(bool, map(operator.eq, before, request))))
            counts.update(whole=whole, sent=size, prefix=request_tokens(request[:same]))
            counts.update(requests=1, over=size > (memory.budget or size))
            before = request
        memory.add(message)
        whole += request_tokens([message])


def plant(messages: Messages, shift: int) -> tuple[Messages, dict[str, str], int]:
    """The run with the facts in its first steps, their sources, and where the last one ends."""
    planted = [dict(message) for message in messages]
    replies = [at for at, message in enumerate(planted) if message["role"] == "assistant"]
    end = replies[_EARLY]
    results = [message for message in planted[:end] if message["role"] == "tool"]
    sources, said = {}, []
    for number, (fact, _, _) in enumerate(FACTS):
        hidden = bool(results) and (number + shift) % 2 == 1
        sources[fact] = SOURCES[hidden]
        if hidden:
            result = results[number // 2 % len(results)]
            text = result["content"]
            at = text.rfind("\n", 0, len(text) * (number + 1) // (len(FACTS) + 1)) + 1
            result["content"] = f"{text[:at]}{fact}\n{text[at:]}"
        else:
            said.append({"role": "user", "content": fact})
    # The latest request always stays in the context, so it must not be one of the facts.
    planted[end:end] = [*said, {"role": "user", "content": "Carry on with the task."}]
    return planted, sources, end + len(said)


def measure(runs: Iterable[Run], budget: int, most: int) -> tuple[Counter[str], list[float]]:
    """The counts over a seeded sample of the runs that outgrow the budget twice over."""
    detector, counts, seconds = Detector(), Counter[str](), list[float]()
    long = []
    for run in runs:
        if len(run.steps) > _EARLY:
            planted, _, end = plant(messages := to_messages(run.events), 0)
            if request_tokens(planted[end:]) > 2 * budget:
                long.append(messages)
    sample = random.Random(0).sample(long, min(most, len(long)))
    counts.update(long=len(long), runs=len(sample))
    for number, messages in enumerate(sample):
        planted, sources, _ = plant(messages, number)
        replay(planted, memory := Memory(budget, detector=detector), counts, seconds)
        for fact, question, answer in FACTS:
            asked = memory.add({"role": "user", "content": question})
            found = any(answer in str(message["content"]) for message in memory.build())
            counts.update({sources[fact]: 1, f"recalled {sources[fact]}": found})
            memory.forget({asked})
    return counts, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", metavar="FILE", help="default: the packaged runs")
    parser.add_argument("--budget", type=int, help="default: 8,000; 600 for the packaged runs")
    parser.add_argument("--runs", type=int, default=40, help="the size of the sample")
    options = parser.parse_args()
    budget = options.budget or (8000 if options.files else 600)
    runs = (
        run
        for run in read_runs(options.files or [SCENARIOS])
        if not isinstance(run, InputError) or complain(run)
    )
    counts, seconds = measure(runs, budget, options.runs)
    if not counts["runs"]:
        raise SystemExit(f"No run is twice as long as {budget:,} tokens. Try a lower --budget.")

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%} ({part:,} of {whole:,})" if whole else "none planted"

    rows = table(f"{counts['runs']} of {counts['long']} long runs", f"Budget {budget:,} tokens")
    rows.add_row("Input tokens saved", share(counts["whole"] - counts["sent"], counts["whole"]))
    rows.add_row("Sent as an unchanged prefix", share(counts["prefix"], counts["sent"]))
    rows.add_row("Requests over the budget", share(counts["over"], counts["requests"]))
    for source in SOURCES:
        rows.add_row(f"Recalled, {source}", share(counts[f"recalled {source}"], counts[source]))
    middle, mean = statistics.median(seconds) * 1000, statistics.mean(seconds) * 1000
    rows.add_row("Time to build a request", f"median {middle:.2f} ms, mean {mean:.0f} ms")
    console.print(rows)


if __name__ == "__main__":
    main()
