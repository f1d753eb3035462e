"""A run folder keeps no data, heals itself, and keeps each release's work apart."""

import csv
import functools
import io
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.models import storage
from softmax_jax.runs import folder, release
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import source
from softmax_jax.text import write_csv
from tests.samples import classes

X, Y = classes()
sweep = functools.partial(sj.sweep, X, Y, lr=[0.1, 0.3], batch_size=20, epochs=4, report=False)


def contents(run):
    files = (file for file in run.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(run).as_posix(): file.read_bytes() for file in files}


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return sweep(out=tmp_path_factory.mktemp("finished"), report=True).folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


class Stop(Exception):
    pass


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A run that was stopped after its first epoch, and its checkpoint."""
    save = Checkpoints.save

    def save_and_stop(*given):
        save(*given)
        raise Stop

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "due", True)
        patch.setattr(Checkpoints, "save", save_and_stop)
        with pytest.raises(Stop):
            sweep(out=tmp_path)
    return tmp_path, next(tmp_path.glob("checkpoints/*.npz"))


def test_a_command_is_recorded_as_it_was_typed(cli, monkeypatch):
    np.savez("my data.npz", X=X, y=Y)
    words = ["fit", "my data.npz", "--out", "run", "--no-report"]
    monkeypatch.setitem(vars(sys), "argv", ["python", *words])
    cli(*words)
    assert (
        sj.load_run("run").run["command"] == "softmax-jax fit 'my data.npz' --out run --no-report"
    )
    assert sj.fit(X, Y).run["command"] == "sj.fit(data=<ndarray>, y=<ndarray>)"


@pytest.mark.slow
def test_data_given_as_lists_is_not_recorded(tmp_path):
    rows, labels = (X.round(3) + 7000).tolist(), Y.tolist()
    result = sj.cross_validate(
        data=rows,
        y=tuple(labels),
        groups=[f"patient{i}" for i in range(60)],
        weights=[1.23456] * 60,
        test=(rows[:5], labels[:5]),
        folds=[(list(range(30)), list(range(30, 60)))],
        l2=[1, 0.1],
        class_weight={0: 2},
        out=tmp_path,
    )
    assert result.run["command"] == (
        "sj.cross_validate(data=<list>, y=<tuple>, folds=<list>, l2=[1, 0.1], groups=<list>, "
        f"test=<tuple>, out={str(tmp_path)!r}, weights=<list>, class_weight={{0: 2}})"
    )
    assert isinstance(result.run["settings"]["folds"], str)
    for name in ("run.json", "results.json", "report.html"):
        text = (tmp_path / name).read_text()
        assert not any(secret in text for secret in ("patient17", "1.23456", str(rows[3][1])))


@pytest.mark.parametrize("mark", ["\r", "\n", "\r\n", "\v", "\f", "\x1e", "\x85", "\u2028"])
def test_a_line_break_stays_inside_its_cell(mark):
    write_csv(file := io.StringIO(), [[f"a{mark}=1+1", f"{mark}=1+1", 2.5], ["\t@x", None, "-1"]])
    assert file.getvalue() == f'"a{mark}=1+1","\'{mark}=1+1",2.5\n\'\t@x,,-1\n'


def test_carriage_returns_in_names_labels_and_kept_cells(cli, tmp_path):
    names = ["a\r=1", "\r=b", "c", "d"]
    table = pd.DataFrame(X, columns=names)
    sj.fit(table, np.array(["x\r=1", "y", "z"])[Y], out="run", report=False)
    table.assign(id="k\r=1+1").to_csv("next.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    predictions = cli("predict", "run", "next.csv", "--keep", "id").stdout_bytes
    for written, count in (
        (predictions, 61),
        ((tmp_path / "run/coefficients.csv").read_bytes(), 16),
    ):
        rows = list(csv.reader(io.StringIO(written.decode(), newline="")))
        assert len(rows) == count
        assert not any(cell.lstrip().startswith("=") for row in rows for cell in row)


def flipped(content):
    """With one bit changed: in text that of a digit, so that the file still parses."""
    at = content.find(b" 0.") + 3 if content.startswith(b"{") else len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("damage", [None, lambda b: b"", lambda b: b[: len(b) // 2], flipped])
@pytest.mark.parametrize("name", ["model.npz", "results.json", "trials.csv", "coefficients.csv"])
def test_a_rerun_restores_a_file(name, damage, run):
    before = contents(run)
    if damage is None:
        (run / name).unlink()
    else:
        (run / name).write_bytes(damage(before[name]))
    sweep(out=run)
    assert contents(run) == before


def test_what_follows_from_the_results_is_restored_without_training(run, monkeypatch):
    before = contents(run)
    for name in ("report.html", "figures/confusion.png", "history.csv", "run.json"):
        (run / name).write_bytes(b"")
    monkeypatch.setattr(folder, "Checkpoints", None)
    sweep(out=run, report=True)
    assert contents(run) == before


def test_a_failed_restoration_destroys_nothing(run, monkeypatch):
    (run / "model.npz").write_bytes(b"PK")
    before = contents(run)
    monkeypatch.setattr(folder, "Checkpoints", None)
    with pytest.raises(TypeError):
        sweep(out=run)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["run.json", "results.json", "model.npz"])
def test_a_newer_format_is_never_replaced(name, run, monkeypatch):
    if name == "model.npz":
        with monkeypatch.context() as patch:
            model = sj.load_model(run)
            patch.setattr(storage, "FORMAT_VERSION", 99)
            model.save(run / name)
    else:
        edit(run / name, format_version=99)
    before = contents(run)
    with pytest.raises(sj.InputError, match="Upgrade"):
        sweep(out=run)
    assert contents(run) == before


def test_someone_else_s_page_is_never_replaced(run):
    (run / "report.html").write_text("<html>mine</html>")
    with pytest.raises(sj.InputError, match="not a report"):
        sweep(out=run, report=True)
    assert (run / "report.html").read_text() == "<html>mine</html>"


@pytest.mark.slow
def test_no_change_to_a_checkpoint_goes_unnoticed(tmp_path):
    checkpoints, file = Checkpoints(tmp_path), tmp_path / "a.npz"
    arrays = {"x": np.arange(600.0).reshape(20, 30).T, "none": np.array([]), "flag": np.bool_(1)}
    checkpoints.save("a", {"done": 1}, arrays)
    whole = file.read_bytes()
    assert checkpoints.load("a") is not None
    for at in [*range(500), *range(len(whole) - 700, len(whole))]:
        file.write_bytes(whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :])
        if (saved := checkpoints.load("a")) is not None:  # The archive has bytes that mean nothing.
            np.testing.assert_equal(saved, ({"done": 1}, arrays))


@pytest.mark.parametrize("damage", ["emptied", "truncated", "flipped", "without an array"])
def test_the_work_of_a_damaged_checkpoint_is_done_again(damage, stopped, finished):
    run, checkpoint = stopped
    whole = checkpoint.read_bytes()
    if damage == "without an array":
        with np.load(io.BytesIO(whole)) as arrays:
            np.savez(checkpoint, **{name: arrays[name] for name in arrays if name != "run0"})
    else:
        forms = {"emptied": b"", "truncated": whole[:-100], "flipped": flipped(whole)}
        checkpoint.write_bytes(forms[damage])
    assert sweep(out=run).tables == sj.load_run(finished).tables


def test_an_edit_to_the_source_is_another_release(tmp_path, monkeypatch):
    copy = shutil.copytree(source.PACKAGE, tmp_path / "copy", ignore=lambda *_: ["__pycache__"])
    ours = source.source_digest()
    monkeypatch.setattr(source, "PACKAGE", copy)
    monkeypatch.setattr(source, "_source_files", source._source_files.__wrapped__)
    assert source.source_digest.__wrapped__() == ours
    with (copy / "solvers/stochastic/sgd.py").open("a") as file:
        file.write("ADAM_DECAY = 0.9\n")
    assert source.source_digest.__wrapped__() != ours


def test_each_release_has_its_own_default_folder(tmp_path, monkeypatch):
    first = sweep(out=tmp_path / "{id}").folder
    before = contents(first)
    assert sweep(out=tmp_path / "{id}").folder == first
    monkeypatch.setattr(release, "source_digest", lambda: "edited")
    assert sweep(out=tmp_path / "{id}").folder != first
    assert contents(first) == before


def test_another_release_s_result_is_shown_untouched(run):
    edit(run / "run.json", format_version=1, source=None, versions={"softmax_jax": "0.1.0"})
    (run / "report.html").unlink()
    before, result = contents(run), sweep(out=run, report=True)
    assert result.tables == sj.load_run(run).tables
    assert "softmax-jax 0.1.0" in result.notes[-1]
    assert "another out=" in result.notes[-1]
    assert contents(run) == before


def test_another_release_s_unfinished_run_starts_over(stopped, finished):
    run, checkpoint = stopped
    checkpoints = Checkpoints(checkpoint.parent)
    header, arrays = checkpoints.load(checkpoint.stem)
    checkpoints.save(checkpoint.stem, header, arrays | {"run0": arrays["run0"] + 1})
    edit(run / "run.json", source="another")
    result = sweep(out=run)
    assert (result.tables, result.notes) == (sweep().tables, sweep().notes)
    assert sj.load_run(run).run["source"] == release.source_digest()


@pytest.mark.parametrize("out", ["", "a\0b", "~nobody-has-this-name/run", "x" * 300, 3])
def test_a_bad_folder_name_is_refused(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sj.InputError, match="out="):
        sweep(out=out)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"text": "colours"}, {"missing": "-999"}])
def test_a_way_of_reading_that_leaves_the_cells_alike_makes_another_run(option, tmp_path):
    rows = pd.DataFrame({"colours": ["red fox", "blue fox", "red hen"] * 8, "y": [0, 1] * 12})
    same = {"target": "y", "l2": 0.1, "out": tmp_path, "report": False}
    sj.fit(rows, **same)
    with pytest.raises(sj.InputError, match=f"another run, which differs in {min(option)}"):
        sj.fit(rows, **same, **option)
