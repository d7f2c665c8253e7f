"""The results as JSON, Markdown and a plot."""

import json
import math
import platform
from contextlib import suppress
from datetime import date
from importlib import metadata
from pathlib import Path

import psutil
from matplotlib.figure import Figure

from benchmarks.ratios import ratios
from benchmarks.timing import Table

_PACKAGES = "loopfuse onnxruntime tokenizers faiss-cpu numpy unwedge nudgeops sentence-transformers"

#: Each table's title, and the heading of its first column.
TITLES = {
    "setup": ("Setup", ""),
    "ratios": ("Ratios", ""),
    "steps": ("Time per step, µs", "detector"),
    "baseline": ("Against whole-step embedding, sampled, µs", "detector"),
    "gate": ("Steps with and without the model, µs", "steps"),
    "interfaces": ("Interfaces, µs", "call"),
    "layers": ("Layers, over the steps that reach them, µs", "layer"),
    "worst": ("Worst steps, each after a backlog to embed, µs", "step"),
    "window": ("Growth with the window, µs", "steps in the window"),
    "text": ("Growth with a result's size, µs", "characters"),
    "history": ("feed as the history grows, µs", "messages"),
    "length": ("Time as one session ages, µs", "from step"),
    "ageing": ("Memory as one session ages", "at step"),
    "threads": ("Steps that embed, wall µs per step", "threads"),
    "memory": ("Memory of live sessions", "sessions with"),
    "sessions": ("Growth with sessions, MB", "live sessions"),
    "startup": ("Start-up", "in a new process"),
    "redis": ("Stores, wall µs", "store"),
    "adapters": ("Framework adapters, wall µs", "framework"),
    "soak": ("Soak", "steps"),
    "scan": ("loopfuse scan at ten times the input", "input"),
}


def machine() -> dict[str, str]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                cpu = line.partition(":")[2].strip()
            elif line.startswith("flags") and "vnni" in line:
                cpu += " with VNNI"  # It makes int8 models much faster.
    versions = [f"Python {platform.python_version()}"]
    for name in (*_PACKAGES.split(), "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    memory = psutil.virtual_memory().total / 2**30
    return {
        "date": date.today().isoformat(),
        "hardware": f"{cpu}, {psutil.cpu_count()} logical cores, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
        "load at the start": f"{psutil.getloadavg()[0]:.1f}",
        "versions": ", ".join(versions),
    }


def write(setup: dict[str, str], tables: dict[str, Table], folder: Path) -> str:
    """Write the three files, and return the Markdown."""
    tables = {"ratios": ratios(tables), **tables}
    results = json.dumps({"setup": setup, **tables}, indent=1, ensure_ascii=False)
    (folder / "results.json").write_text(results + "\n", "utf-8")
    tables["setup"] = {name: {"": value} for name, value in setup.items()}
    text = "\n".join(_markdown(*TITLES[name], tables[name]) for name in TITLES if tables.get(name))
    (folder / "results.md").write_text(text, "utf-8")
    _plot(tables).savefig(folder / "results.png", dpi=110)
    return text


def _markdown(title: str, row_heading: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    lines = [[row_heading, *columns], ["---"] * (len(columns) + 1)]
    for name, row in table.items():
        lines.append([_label(name), *(_cell(row.get(column)) for column in columns)])
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _label(name: str) -> str:
    return f"{int(name):,}" if name.isdigit() else name


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def _plot(tables: dict[str, Table]) -> Figure:
    bars = ("steps", "baseline", "layers", "interfaces", "worst", "redis")
    lines = {"window": "mean", "text": "mean", "sessions": "MB", "soak": "MB"}
    names = [name for name in (*bars, *lines) if tables.get(name)]
    rows = max((len(names) + 1) // 2, 1)
    figure = Figure((13, 3.2 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, table = figure.add_subplot(rows, 2, place), tables[name]
        axes.set_title(TITLES[name][0], loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        if name in lines:
            values = [row[lines[name]] for row in table.values()]
            axes.plot(list(map(int, table)), values, "o-")
            axes.set(xlabel=TITLES[name][1], ylabel=lines[name], ylim=(0, 1.15 * max(values)))
            axes.set_xscale("log" if name == "text" else "linear")
            continue
        table = {label: row for label, row in table.items() if row.get("mean")}
        for column, mark in (("p50", "|"), ("mean", "o"), ("p95", "d"), ("max", "x")):
            axes.plot([row[column] for row in table.values()], list(table), mark, label=column)
        least = min((row["p50"] for row in table.values() if row["p50"]), default=1)
        axes.set(
            xscale="log",
            xlim=(10 ** math.floor(math.log10(least)), None),
            ylim=(len(table) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
