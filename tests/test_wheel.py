"""The wheel, installed in a scratch folder and used from outside the checkout."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from loopfuse.embedding.manifest import shipped_models
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that holds the installed package. Dependencies come from this environment."""
    wheels, site = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("site")

    def pip(*arguments):
        options = ["--quiet", "--no-deps", "--no-index", "--disable-pip-version-check"]
        subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)

    pip("wheel", ROOT, "--no-build-isolation", "--wheel-dir", wheels)
    pip("install", *wheels.glob("*.whl"), "--no-compile", "--target", site)
    return site


@pytest.fixture
def run(site, tmp_path):
    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site), "PYTHONUTF8": "1"}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, encoding="utf-8")

    return run


@pytest.fixture
def python(run):
    return lambda script, *arguments: run(sys.executable, "-c", textwrap.dedent(script), *arguments)


def files(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths if path.is_file()}


def test_it_holds_every_file_of_the_package_and_of_the_models(site):
    models = {"models" / path for path in files(ROOT / "models")}
    assert files(site / "loopfuse") == files(ROOT / "src" / "loopfuse") | models
    assert (site / "loopfuse" / "py.typed").is_file()


def test_code_and_data_come_from_the_installed_folder(site, python):
    paths = python("""
        import loopfuse, loopfuse.packaged as packaged
        print(loopfuse.__file__, packaged.MODELS, packaged.SCENARIOS, sep="\\n")
    """)
    assert [Path(path).is_relative_to(site) for path in paths.splitlines()] == [True] * 3


def test_a_loop_is_stopped_in_each_language(python):
    messages = python("""
        from loopfuse import Config, Detector, Step, ToolCall

        call = ToolCall(name="search", arguments={"q": "watch price"}, result="No results")
        for language in ("en", "ko", "ja", "zh"):
            session = Detector(Config(language=language)).session()
            verdict = [session.observe(Step(calls=[call])) for _ in range(12)][-1]
            assert verdict.action == "stop" and not verdict.degraded
            print(repr(verdict.message))
    """)
    assert len(set(messages.splitlines())) == 4


def test_a_model_is_built_from_its_installed_entry(python, tmp_path):
    script = """
        import sys
        from loopfuse import Config, Detector

        detector = Detector(Config(model="all-MiniLM-L6-v2", cache_dir=sys.argv[1]))
        print(detector.similarity("watch price", "how much is the watch"))
        print(detector.similarity("watch price", "permission denied"))
    """
    paraphrase, unrelated = map(float, python(script, tmp_path / "cache").split())
    assert paraphrase > unrelated + 0.3
    assert list((tmp_path / "cache").glob("all-MiniLM-L6-v2-*"))


def test_the_lua_scripts_run(python, redis_url):  # noqa: F811
    script = """
        import sys
        from loopfuse import Config, Detector, Step
        from loopfuse.guards import RateLimiter

        for text in ("Looking for the price.", "It costs 299 dollars."):
            session = Detector(Config(semantic=False), store=sys.argv[1]).session("shared")
            assert not session.observe(Step(text=text)).degraded
            print(session.steps, bool(RateLimiter(per_minute=1, store=sys.argv[1]).acquire("key")))
    """
    assert python(script, redis_url).splitlines() == ["1 True", "2 False"]


def test_the_command_lists_the_models_and_reports_on_the_example_runs(site, run, tmp_path):
    (command,) = site.glob("*/loopfuse")
    listed = run(command, "model", "list")
    assert [name for name in shipped_models() if name not in listed] == []

    run(command, "demo", "--html", "demo.html")
    page = (tmp_path / "demo.html").read_text("utf-8")
    examples = (site / "loopfuse" / "examples" / "scenarios.jsonl").read_bytes().splitlines()
    assert any(json.loads(line)["id"] in page for line in examples)
    assert "<style" in page
    assert "<script" in page
