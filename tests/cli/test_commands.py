import csv
import json
import shutil
import signal
import subprocess
import sys

import click
import numpy as np
import pytest

from edgenas import predict
from edgenas.cli.main import cli, main
from edgenas.storage.settings import Settings, gather_options, resolve_settings
from tests.samples import blobs, command


@pytest.fixture
def edgenas_(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgenas", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search missing.npz", "missing.npz"),
        ("search digts", "digits"),
        ("serch digits", "Did you mean 'search'"),
        ("search digits --strategy hybird", "Did you mean 'hybrid'"),
        ("search digits --max-latency 0.5", "us, ms, s"),
        ("search digits --time 10", "s, m, h"),
        ("search digits --metric mse", "for regression"),
        ("search digits --preset papr", "Did you mean 'paper'"),
        ("search digits --target pi4", "Unknown target"),
        ("search digits --device gpu", "Unknown device"),
        ("search digits --zero-cost snip", "synflow"),
        ("search digits --min-score 95", "write 95%"),
        ("search digits --min-score high", "0.9 or 90%"),
        ("search digits --trials 0", "trials"),
        ("search digits --trials many", "not a valid integer"),
        ("search digits --max-parms 3k", "--max-params"),
        ("search digits --config none.toml", "none.toml"),
        ("search one-class.npz", "class"),
        ("search digits --out one-class.npz", "one-class.npz"),
        ("train digits --arch conv(8192)conv(8192)conv(8192)", "parameters"),
        ("train digits --arch fc(8)", "gap or flatten"),
        ("resume nowhere", "not a run"),
        ("verify nowhere", "not a run"),
        ("report nowhere", "not a run"),
        ("predict one-class.npz one-class.npz", "not a model"),
        ("profile none.onnx", "none.onnx"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing_behind(arguments, message, edgenas_, tmp_path):
    np.savez(tmp_path / "one-class.npz", x=blobs()[0], y=np.zeros(240, int))
    status, output, errors = edgenas_(*arguments.split())
    assert (status, output) == (2, "") and errors.count("Error") == 1 and message in errors.splitlines()[-1]
    assert [path.name for path in tmp_path.rglob("*") if path.name != "runs"] == ["one-class.npz"]


def test_a_directory_that_holds_another_run_is_left_as_it_is(edgenas_, digits_run):
    before = {path: path.read_bytes() for path in digits_run.folder.rglob("*.*")}
    status, _, errors = edgenas_("search", "digits", "--out", digits_run.folder)
    assert status == 2 and errors.count("\n") == 1 and "holds another run" in errors
    assert {path: path.read_bytes() for path in digits_run.folder.rglob("*.*")} == before


@pytest.mark.parametrize("budget", ["--max-params=5", "--max-latency=0.01us", "--max-ram=10B"])
def test_when_nothing_fits_the_nearest_miss_is_shown(budget, edgenas_, tmp_path):
    status, _, errors = edgenas_("search", "digits", budget, "--out", "run", "--workers", "1")
    assert status == 1 and "nearest miss" in errors and budget.split("=")[0] in errors.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_timed_search_prints_what_it_inferred_its_progress_and_what_to_do_next(edgenas_):
    status, output, errors = edgenas_("search", "breast-cancer", "--time", "6s")
    assert status == 0 and "edgenas predict runs/breast-cancer/model.onnx" in output
    assert (
        "(--metric)" in errors and " left | " in errors and "best: trial" in errors and "\x1b" not in errors
    )


def test_verify_exits_1_on_a_broken_file(edgenas_, digits_run, tmp_path):
    run = shutil.copytree(digits_run.folder, tmp_path / "run")
    assert edgenas_("verify", run)[0] == 0
    (run / "model.onnx").write_bytes(b"broken")
    assert edgenas_("verify", run)[0] == 1


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("verify RUN", "parity_max_abs"),
        ("profile RUN", "shares"),
        ("resume RUN", "test_score"),
        ("targets show host-cpu", "provider"),
    ],
)
def test_json(arguments, key, edgenas_, digits_run):
    assert key in json.loads(edgenas_(*arguments.replace("RUN", str(digits_run.folder)).split(), "--json")[1])


def test_a_calibrated_target_gives_estimates_with_a_margin(edgenas_, tmp_path):
    assert edgenas_("targets", "calibrate", "--time", "6s", "--out", "mine.toml")[0] == 0
    arguments = ("--target", "mine.toml", "--max-latency", "1ms", "--trials", "2", "--epochs", "2", "--json")
    result = json.loads(edgenas_("search", "breast-cancer", *arguments)[1])
    assert result["latency_source"] == "estimated" and 0 < result["latency_ms"] < 1
    assert edgenas_("targets", "calibrate", "--out", "mine.toml")[0] == 2


@pytest.mark.parametrize("arguments", ["search missing.npz", "search digits --trials many", "serch digits"])
def test_a_failure_under_json_prints_json(arguments, edgenas_):
    status, output, errors = edgenas_(*arguments.split(), "--json")
    assert status == 2 and json.loads(output) == {
        "error": errors.removeprefix("Error: ").strip(),
        "exit_status": 2,
    }


def test_a_missed_min_score_exits_1_with_the_model_written_and_quiet_prints_no_progress(edgenas_, tmp_path):
    np.savez("values.npz", x=blobs()[0], y=blobs()[0].sum(axis=1))
    arguments = (
        "train",
        "values.npz",
        "--arch",
        "linear",
        "--epochs",
        "1",
        "--quiet",
        "--json",
        "--out",
        "run",
    )
    status, output, errors = edgenas_(*arguments, "--min-score", "1e-30")
    result = json.loads(output)
    assert status == result["exit_status"] == 1 and result["metric"] == "mse" and result["test_score"] > 0
    assert errors == f"Error: {result['error']}\n" and (tmp_path / "run" / "model.onnx").exists()
    status, output, _ = edgenas_("resume", "run")
    assert status == 1 and "Test MSE" in output


def test_doctor_reports_the_providers(edgenas_):
    assert "CPUExecutionProvider" in edgenas_("doctor")[1]


def test_every_help_has_an_example_and_every_option_is_a_setting():
    commands = [cli, *cli.commands.values(), *cli.commands["targets"].commands.values()]
    assert all("Example" in each.get_help(click.Context(each)) for each in commands)
    options = {option.name for name in ("search", "train") for option in cli.commands[name].params}
    assert options - set(Settings.model_fields) == {
        "data",
        "out",
        "test",
        "config",
        "as_json",
        "no_pretrained",
        "quiet",
    }


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["targets", "list"], ["predict", "MODEL", "VECTORS"], ["evaluate", "MODEL", "VECTORS"]],
)
def test_light_commands_import_no_heavy_library(arguments, digits_run, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((4, 8, 8), np.uint8), y=np.arange(4))
    arguments = [
        {"MODEL": digits_run.model_path, "VECTORS": tmp_path / "x.npz"}.get(word, word) for word in arguments
    ]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edgenas", *arguments], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    heavy = {"torch", "sklearn", "pandas", "onnx"} | (
        set() if digits_run.model_path in arguments else {"numpy", "onnxruntime"}
    )
    assert done.returncode == 0 and not heavy & imported


def test_the_command_line_overrides_a_config_file_which_overrides_a_preset(tmp_path):
    (tmp_path / "c.toml").write_text('preset = "paper"\nmax-params = "5k"\nseed = 1\n[final]\nepochs = 3\n')
    settings = resolve_settings(gather_options({"config": tmp_path / "c.toml", "seed": 2, "trials": None}))
    assert (settings.seed, settings.max_params, settings.depth_penalty, settings.time) == (2, 5000, 0.5, None)
    assert (settings.final.epochs, settings.final.batch) == (3, 512)
    assert resolve_settings({}).time == 600


def test_predict_prints_valid_csv_for_any_file_name(edgenas_, digits_run, tmp_path):
    inputs = np.load(digits_run.folder / "test_vectors.npz")["input"]
    np.savez(tmp_path / '=a,"b".npz', x=inputs)
    _, *rows = csv.reader(edgenas_("predict", digits_run.model_path, '=a,"b".npz')[1].splitlines())
    expected = predict(digits_run, inputs).probabilities
    assert [row[0] for row in rows] == [f"""'=a,"b".npz:{index}""" for index in range(len(inputs))]
    np.testing.assert_allclose(np.float64([row[2:] for row in rows]), expected, atol=6e-7)


def test_a_closed_pipe_ends_predict_quietly(digits_run, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((20_000, 8, 8, 1), np.uint8))
    line = f"{sys.executable} -m edgenas predict {digits_run.model_path} {tmp_path / 'x.npz'} | head -n 1"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.stdout.startswith("input,prediction,p(0)") and not done.stderr
    assert command("--version").stdout.startswith("edgenas")
