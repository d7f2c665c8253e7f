import json
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.chat_server import KEY, Raw, Say
from loopfuse.cli import app

TOOLS = '''
from os.path import join

def search(query: str) -> str:
    """Search the shop."""
    print("searching")
    return "No results."

def _helper(): ...
'''
AGAIN = Say(calls=[("search", {"query": "watch"})])


@pytest.fixture
def run(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "shop_tools.py").write_text(TOOLS, "utf-8-sig", newline="\r\n")

    def invoke(script, *arguments, key=KEY):
        server = serve(script)
        command = ["run", "Find a watch.", "--model", "small", "--base-url", server.url]
        return CliRunner().invoke(app, [*command, *arguments], env={"OPENAI_API_KEY": key}), server

    yield invoke
    sys.modules.pop("shop_tools", None)


@pytest.mark.parametrize("module", ["shop_tools", "shop_tools.py"])
def test_only_the_answer_goes_to_standard_output(run, module):
    result, server = run([AGAIN, "None left."], "--tools", module, "--system", "Be brief.")
    assert (result.exit_code, result.stdout) == (0, "None left.\n")
    assert "step 1: search" in result.stderr
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["search"]
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}


def test_model_text_cannot_steer_the_terminal(run):
    result, _ = run([Say(calls=[("\x1b[2J", {})]), "\x1b]0;x\x07[red]a[/red]\u202e\n\tb"])
    assert result.stdout == " ]0;x [red]a[/red] \n\tb\n"
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(("more", "kind"), [((), "repeat"), (("--max-steps", "2"), "budget")])
def test_a_stopped_run_exits_with_3(run, more, kind):
    result, _ = run([AGAIN], "--tools", "shop_tools", "--json", *more)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["status"], report["verdict"]["kind"]) == (3, "stopped", kind)
    assert report["usage"]["by_model"]["small"]["tokens"] == report["usage"]["tokens"] > 0


@pytest.mark.parametrize(
    ("script", "arguments", "key", "said"),
    [
        (["Hi."], (), None, "no API key"),
        ([Raw(401)], (), KEY, "refused the API key"),
        ([Raw(404)], (), KEY, "no model 'small'"),
        (["Hi."], ("--tools", "absent_tools"), KEY, "cannot import absent_tools"),
        (["Hi."], ("--tools", "absent.py"), KEY, "no such file"),
        (["Hi."], ("--max-steps", "0"), KEY, "budget.steps"),
    ],
)
def test_a_fault_is_one_line(run, script, arguments, key, said):
    result, _ = run(script, *arguments, key=key)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert said in result.stderr
