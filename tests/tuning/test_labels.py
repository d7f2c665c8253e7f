import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import InputError
from loopfuse.scan.label_sheet import id_cell
from loopfuse.transcripts import Label
from loopfuse.tuning.dataset import load
from loopfuse.tuning.labels import read_labels
from tests.tuning.helpers import HEALTHY, good_run, loop


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"

    def sheet(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return sheet


@pytest.mark.parametrize(
    "text",
    [
        "id,loop\na,yes\nb,no",
        "\ufeffID;Loop\r\na;TRUE\r\nb;FALSE\r\nc;\r\n;\r\n",
        "sep=;\nid;loop;note\na;WAHR;x, y, z\nb;FALSCH;",
        'My labels,,\n\nfound,"Loop?",Run ID\n"two\nlines",1,a\n,0,b\n,,c',
        "id\tloop\ra\tLoop\rb\tHealthy\rc\r",
        "id, loop\n a , はい \nb, 아니요\na,Y\nid, loop\n",
    ],
)
def test_files_as_spreadsheets_save_them(sheet, text):
    assert read_labels(sheet(text)) == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a,yes\nb,no", "no header"),
        ("id,loop\na,\n", "no labels yet"),
        ("id,loop\n\na,maybe", "line 3: 'maybe' is no label"),
        ("id,loop\n,yes", "line 2: the label has no id"),
        ("id,loop\na,yes\nb,no\na,no", r"both loop and healthy: a \(lines 2 and 4\)"),
        ('id,loop\na,yes\n"b,no\nc,no', "line 3: not valid CSV"),
        ("id,loop\na,yes".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(sheet, text, cause):
    with pytest.raises(InputError, match=f"labels.csv: .*{cause}"):
        read_labels(sheet(text))


@given(
    st.dictionaries(st.text(min_size=1).map(id_cell).filter(bool), st.booleans(), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_id_survives_the_sheet(sheet, labels, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "loop"), *labels.items()])
    assert read_labels(sheet(text.getvalue())) == labels


@given(st.text('ab,;"\r\n\0 yes1'))
def test_any_text_gives_labels_or_an_input_error(sheet, text):
    try:
        assert read_labels(sheet(f"id,loop\n{text}"))
    except InputError:
        return


def test_labels_meet_runs(sheet):
    spans = loop(2, 5, "cycle")
    runs = [good_run(*each) for each in [("=a",), ("b", spans), ("c", spans), ("d", HEALTHY)]]
    data = load(runs, sheet("id,loop\n=a,yes\nb,yes\nc,no\nd,\ntypo,no"), None)
    assert [run.label for run in data.runs] == [Label(True), spans, HEALTHY, HEALTHY]
    assert [note.split()[-1] for note in data.notes] == ["typo.", "c."]


def test_a_sheet_for_other_runs_is_refused(sheet):
    with pytest.raises(InputError, match=r"no id in it \(x\) is a run's \(a\)"):
        load([good_run("a")], sheet("id,loop\nx,yes"), None)
