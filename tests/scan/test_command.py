import contextlib
import csv
import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.cells import cell_len

from loopfuse.cli.terminal import console
from loopfuse.scan.label_sheet import id_cell
from tests.scan.runs import USAGE, healthy, loopfuse, looping, save, start, without_model

ODD = "\x1b]0;title\x07\x1b[2J\x9b31m[bold red]x[/nope] :smile: \u202e\ud800"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setattr(console, "_width", 80)


@pytest.fixture
def scan(tmp_path):
    def scan(runs, *arguments):
        return loopfuse("scan", save(tmp_path, *runs), without_model(tmp_path), *arguments)

    return scan


def test_json_has_one_line_for_each_run(scan):
    result = scan([looping(usage=USAGE, model="gpt-4o"), healthy()], "--json")
    loop, fine = map(json.loads, result.stdout.splitlines())
    after = 10 - loop["stop_step"]
    assert (loop["id"], loop["steps"], loop["kind"]) == ("loop", 10, "repeat")
    assert (loop["saved_steps"], loop["saved_tokens"]) == (after, 1100 * after)
    assert loop["saved_cost"] > 0
    assert (fine["nudge_step"], fine["stop_step"], fine["kind"]) == (None, None, None)
    assert (result.exit_code, result.stderr) == (0, "")


def test_standard_input(tmp_path):
    result = loopfuse("scan", "-", "--json", without_model(tmp_path), input=json.dumps(looping()))
    assert json.loads(result.stdout)["kind"] == "repeat"


@pytest.mark.parametrize(
    ("steps", "level", "status"),
    [(1, "nudge", 0), (4, "nudge", 1), (4, "stop", 0), (9, "STOP", 1), (9, "nudge", 1)],
)
def test_fail_on(scan, steps, level, status):
    assert scan([looping(steps=steps)], "--fail-on", level).exit_code == status


def test_a_stop_without_a_nudge_fails_on_nudge(tmp_path):
    config = without_model(tmp_path, "[budget]\nsteps = 1")
    assert loopfuse("scan", save(tmp_path, healthy()), config, "--fail-on=nudge").exit_code == 1


def test_a_bad_line_is_named_and_the_rest_is_scanned(scan):
    result = scan([healthy(), "{oops", looping()], "--json", "--fail-on=stop")
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == ["healthy", "loop"]
    assert "runs.jsonl:2: not valid JSON" in result.stderr
    assert result.exit_code == 2


@pytest.mark.parametrize("lines", [[], ["[]"], ['{"a": 1}']])
def test_nothing_to_read_does_not_look_like_no_loops(scan, tmp_path, lines):
    result = scan(lines, "--html", tmp_path / "r.html")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no run was scanned" in result.stderr
    assert not (tmp_path / "r.html").exists()


def test_no_loops_is_qualified_after_an_error(scan):
    assert "no loops found.\n" in scan([healthy()]).stdout
    assert "no loops found in what could be read" in scan([healthy(), "{oops"]).stdout


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--preset=lax", "unknown preset"),
        ("--config=missing.toml", "missing.toml"),
        ("--format=yaml", "unknown format"),
        ("--jobs=0", "jobs must be"),
        ("--html=missing/r.html", "does not exist"),
        ("--labels-out=.", "is a folder"),
    ],
)
def test_bad_options(tmp_path, argument, cause):
    result = loopfuse("scan", save(tmp_path, healthy()), argument)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_preset_beside_a_config_is_not_ignored(scan):
    assert 'preset = "strict"' in scan([healthy()], "--preset=strict").stderr


def test_html_does_not_replace_a_transcript(scan, tmp_path):
    other = save(tmp_path, healthy(), name="other.jsonl")
    assert scan([looping()], "--html", other).exit_code == 2
    assert json.loads(other.read_text()) == healthy()


def test_the_table_is_sorted_cut_short_and_fits(scan):
    name = "고객센터/お問い合わせ窓口/" * 3
    runs = [looping(f"{name}{n}", 7 + n, usage=USAGE, model="gpt-4o") for n in range(35)]
    lines = scan(runs).stdout.splitlines()
    rows = [line for line in lines if "…" in line]
    assert max(map(cell_len, lines)) <= 80
    assert len({cell_len(row[: row.index("repeat")]) for row in rows}) == 1
    assert [row.split()[0].rsplit("/")[-1] for row in rows] == [str(34 - n) for n in range(30)]
    assert "and 5 more, with less waste" in lines
    assert scan(runs, "--all").stdout.count("…") == 35
    explained = scan(runs, "--json", "--explain", rows[0].split()[0])
    assert json.loads(explained.stdout)["id"] == f"{name}34"


def test_explain_shows_one_run_step_by_step(scan):
    told = " ".join(scan([healthy(), looping()], "--explain=loop").stdout.split())
    for part in ("Find this: watch price", "No results", "Nudge at step", "Word overlap"):
        assert part in told
    assert "the same action, the same result" in told
    assert "euros" not in told
    assert "Neither nudged nor stopped" in scan([healthy()], "--explain=healthy").stdout


def test_explain_says_why_a_run_was_not_flagged(scan):
    run = healthy()
    run["messages"].insert(3, {"role": "user", "content": "Mind the shipping costs too."})
    told = " ".join(scan([run], "--explain=healthy").stdout.split())
    assert "User: Mind the shipping costs too." in told
    assert "a user message that was 100% new" in told
    assert re.search(r"Held down by .* \d 0\.\d\d (low )?[a-z_]+ \d", told)


def test_explain_suggests_ids(scan):
    result = scan([looping("shop/loop-7")], "--explain=loop-7")
    assert "did you mean shop/loop-7?" in result.stderr
    assert result.exit_code == 2


@pytest.mark.parametrize("arguments", [[], ["--json"], ["--explain", ODD], ["--explain=x"]])
def test_transcript_text_stays_text_in_the_terminal(scan, arguments):
    unreadable = {"messages": [{"role": ODD}]}
    result = scan([looping(ODD, query=ODD, result=ODD, tool=ODD), unreadable], *arguments)
    assert result.output.replace("\n", "").isprintable()
    assert ":smile:" in result.output


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_labels_out_lists_each_id_once_and_runs_no_formula(scan, tmp_path):
    ids = ["주문,1", "=1+1", " @x", "a;-b", "007", "주문,1"]
    result = scan([looping(), *map(healthy, ids)], "--labels-out", tmp_path / "l.csv")
    rows = read_sheet(tmp_path / "l.csv")
    assert [row["id"] for row in rows] == ["loop", "주문,1", "'=1+1", "'@x", "a;'-b", "'007"]
    assert {row["loop"] for row in rows} == {""}
    assert rows[0]["found"].startswith("stop at step")
    assert "no row for 1 run " in result.stderr


def test_labels_out_replaces_a_blank_sheet_only(scan, tmp_path):
    sheet = tmp_path / "l.csv"
    scan([looping("old")], "--labels-out", sheet)
    assert scan([looping("new")], "--labels-out", sheet).exit_code == 0
    filled = sheet.read_bytes().replace(b"new,,", b"new,yes,")
    for content in (filled, filled.replace(b",", b";"), b"\xff\xfe", b"notes"):
        sheet.write_bytes(content)
        assert scan([looping()], "--labels-out", sheet).exit_code == 2
        assert sheet.read_bytes() == content


@given(st.text() | st.text("='-+@; \"\t\r0a"))
@example("a ';' ")
def test_an_id_matches_its_cell_with_or_without_the_apostrophe(run_id):
    cell = id_cell(run_id)
    assert id_cell(cell) == id_cell(cell.removeprefix("'")) == cell
    assert cell.isprintable()
    assert not any(part.lstrip(" ").startswith(tuple("=+-@")) for part in cell.split(";"))


def test_the_demo_shows_a_loop_and_a_look_alike(tmp_path):
    result = loopfuse("demo", "--html", tmp_path / "r.html")
    loop, look_alike, table = result.stdout.replace("All the", "A look-").split("A look-")
    assert "Cosine" in loop
    assert "(reworded)" in loop
    assert "[loopfuse]" in loop
    assert "Left alone" in look_alike
    assert "Flagged:" in table
    assert max(map(cell_len, result.stdout.splitlines())) <= 80
    assert "language_switch-a" in (tmp_path / "r.html").read_text("utf-8")


def test_help_and_version_load_nothing_heavy():
    code = (
        "import sys; from loopfuse.cli import app\n"
        "for flag in ('--help', '--version'): app([flag], standalone_mode=False)\n"
        "print({'onnxruntime', 'faiss', 'tokenizers', 'jinja2', 'scipy'} & set(sys.modules))"
    )
    *_, version, loaded = subprocess.check_output([sys.executable, "-c", code]).splitlines()
    assert version.startswith(b"loopfuse 0.")
    assert loaded == b"set()"


@posix
@pytest.mark.parametrize("arguments", [["--json", "--jobs=2"], []])
def test_a_closed_pipe_ends_quietly(tmp_path, arguments):
    with start("scan", save(tmp_path, looping()), without_model(tmp_path), *arguments) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@posix
@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_an_interrupted_scan_is_quiet_and_leaves_no_worker(tmp_path, ending):
    arguments = ["scan", "-", "--json", "--jobs=2", without_model(tmp_path)]
    with start(*arguments, stdin=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        process.stdin.write(60 * f"{json.dumps(healthy())}\n".encode())
        process.stdin.flush()
        process.stdout.readline()
        assert len(psutil.Process(process.pid).children(recursive=True)) >= 2
        if ending == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == (-9 if ending == "kill" else 130)
        # The pipes end only when the workers, which hold them too, have gone.
        assert b"Traceback" not in process.communicate(timeout=30)[1]


def as_in_a_terminal():
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)


@posix
def test_progress_is_shown_on_a_terminal_only(tmp_path):
    arguments = ["scan", save(tmp_path, looping()), "--json", without_model(tmp_path)]
    env = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}
    assert start(*arguments, env=env).communicate()[1] == b""
    screen, terminal = os.openpty()
    output = start(*arguments, env=env, stderr=terminal).communicate()[0]
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            shown += chunk
    assert b"Scanning: 1 " in shown
    assert json.loads(output)["id"] == "loop"
