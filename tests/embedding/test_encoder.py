import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loopfuse.embedding.encoder import MAX_CHARACTERS, load_encoder
from loopfuse.embedding.manifest import DEFAULT_MODEL, REFERENCE, find_folder, shipped_models
from loopfuse.embedding.reference_texts import PARAPHRASES


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


def run(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("name", shipped_models())
def test_vectors_match_sentence_transformers_in_four_languages(name):
    with np.load(find_folder(name) / REFERENCE) as file:
        reference = dict(zip(file["texts"].tolist(), file["vectors"], strict=True))
    assert all(PARAPHRASES[language][0][0] in reference for language in ("en", "ko", "ja", "zh"))
    for text, vector in reference.items():
        assert load_encoder(name).embed(text, max_tokens=250) @ vector >= 0.98, text


@pytest.mark.parametrize("text", ["노트북 배터리 교체", "ノートPCの電池交換", "更换笔记本电池"])
def test_meaning_carries_across_languages(encoder, text):
    middle = (encoder.calibration.unrelated + encoder.calibration.paraphrase) / 2
    vector = encoder.embed(text)
    assert vector @ encoder.embed("replace a laptop battery") > middle
    assert vector @ encoder.embed("a recipe for onion soup") < middle


@given(st.text(st.characters(exclude_categories=[])))
@example("")
@example("a\0b \ud800 </s><pad>")
def test_any_text_gives_a_unit_vector(encoder, text):
    vector = encoder.embed(text)
    assert (vector.dtype, vector.shape) == (np.float32, (encoder.dimension,))
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)


def test_outer_white_space_is_ignored(encoder):
    assert encoder.tokenize(" not found\r\n") == encoder.tokenize("not found")


def test_tokenize_neither_pads_nor_truncates(small):
    encoder = load_encoder(small.name)  # Its tokenizer.json asks for both.
    assert encoder.tokenize("") == []
    assert encoder.tokenize("word " * 1000) == encoder.tokenize("word") * 1000


def test_work_on_megabytes_is_bounded(encoder):
    ids = encoder.tokenize("漢" * 20_000_000)
    assert len(ids) < MAX_CHARACTERS + 10
    assert np.isfinite(encoder.embed_tokens(ids)).all()


@pytest.mark.parametrize("place", [0, 2], ids=["start", "end"])
@pytest.mark.parametrize("filler", [20, 100_000])
def test_long_text_is_more_than_its_beginning(encoder, place, filler):
    def embed(topic):
        parts = ["", "", ""]
        parts[place] = f"{topic} " * 3
        return encoder.embed(("and so on " * filler).join(parts), max_tokens=24)

    topic = encoder.embed("volcano")
    assert embed("volcano") @ topic > embed("invoice") @ topic + 0.05


def test_a_limit_below_one_token_is_refused(encoder):
    with pytest.raises(ValueError, match="max_tokens"):
        encoder.embed("text", max_tokens=0)


def test_a_process_has_one_encoder_per_model(encoder, small):
    assert load_encoder(DEFAULT_MODEL) is encoder
    assert load_encoder(small.name).id != encoder.id


def test_threads_get_the_same_vectors(encoder):
    texts = [text for pairs in PARAPHRASES.values() for pair in pairs for text in pair]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(encoder.embed, texts)), list(map(encoder.embed, texts)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.usefixtures("built")
def test_forked_workers_embed_while_the_parent_is_busy():
    statuses = run("""
        import os, signal, threading, warnings
        from loopfuse.embedding.encoder import load_encoder

        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork beside threads.
        embed = lambda: load_encoder("all-MiniLM-L6-v2").embed("hello").tolist()
        expected, done = embed(), threading.Event()

        def work():
            while not done.is_set():
                embed()

        threading.Thread(target=work).start()
        for _ in range(10):
            if not os.fork():
                signal.alarm(10)
                os._exit(embed() != expected)
            print(os.wait()[1], end="")
        done.set()
    """)
    assert statuses == "0" * 10


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("encoder")
def test_a_later_start_is_light():
    megabytes = run("""
        import os, sys
        from loopfuse.embedding.encoder import load_encoder

        assert "onnxruntime" not in sys.modules
        threads = os.listdir("/proc/self/task")
        encoder = load_encoder(download=False)
        for start in range(0, 500, 100):
            encoder.embed_tokens(range(start, 250_000, 500))
        assert os.listdir("/proc/self/task") == threads
        assert not {"huggingface_hub", "onnx", "torch"} & set(sys.modules)
        with open("/proc/self/statm") as status:
            print(int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20)
    """)
    assert int(megabytes) < 550
