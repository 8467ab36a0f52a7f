"""The report as a browser shows it. Each page must load with no error and no request."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgenas.records import Batch
from edgenas.reporting.formatting import format_cost
from edgenas.reporting.page import render_report
from tests.reporting import runs

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
MARKUP = "</script><img src=x onerror=alert(1)><!--<script> & {{7*7}} 'q'"
NAMES = [
    "<b>bold</b>",
    "<a href='#'>link</a>",
    "</script>",
    "&amp;",
    "%{x}",
    "__proto__",
    "007",
    "1e3",
    "猫",
    "var(--red)",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    pages, file, problems = [], tmp_path / "report.html", []

    def check_request(request):
        if not request.url.startswith((file.as_uri(), "data:")):
            problems.append(request.url)

    def open_report(run, **options):
        pages.append(page := browser.new_page(offline=True, **options))
        page.on(
            "console", lambda message: message.type in ("error", "warning") and problems.append(message.text)
        )
        page.on("pageerror", problems.append)
        page.set_default_timeout(120_000)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", check_request)
        file.write_text(render_report(run), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


def list_drawn_charts(page):
    script = "charts => charts.filter(c => c.querySelector('.point, .js-line, .hm image')).map(c => c.id)"
    return set(page.eval_on_selector_all(".chart", script))


def hover_over(page, selector):
    page.locator(selector).last.hover(force=True)
    return page.locator(".hoverlayer .hovertext").text_content()


# Returns the text that passes the screen's edge, and the words of code that are broken across lines.
FIND_OVERFLOW = """() => [...document.querySelectorAll("main :is(td, th, code, .copy, p, figure)")]
    .filter((each) => each.checkVisibility())
    .filter((each) => each.getBoundingClientRect().right > 390
        || (each.matches("#network code") && each.getClientRects().length > 1))
    .map((each) => each.textContent)"""
SEARCH = {"trade-off-1", "progress", "strategy-1", "strategy-2"}


@pytest.mark.parametrize(
    ("make", "charts", "texts"),
    [
        (runs.hundred_classes, SEARCH | {"confusion"}, ["84.92%", "84.21% to 85.61%", "500 µs", "truck_99"]),
        (runs.rare_binary, SEARCH | {"confusion", "precision-recall"}, ["Test AUPRC", "0.5 or more"]),
        (runs.regression, SEARCH | {"predicted", "residuals"}, ["Test MAE", "31,250", "lower is better"]),
        (runs.several_outputs, SEARCH | {"output-1", "output-2"}, ["<b>worn</b>", "0.0123", "rows: absent"]),
        (lambda: runs.several_outputs("multi-output"), SEARCH | {"output-1", "output-2"}, ["3 outputs"]),
        (runs.in_progress, SEARCH, ["No model exported", "Validation accuracy so far"]),
        (runs.nothing_fits, set(), ["Trial 2 came closest", "200.0% ✗", "over the budget for latency"]),
        (runs.untimed, SEARCH | {"confusion"}, ["not timed", "File size"]),
        (
            runs.one_training,
            {"confusion"},
            ["Exported", "1.2e-06", "4.2 MB", "onnxruntime 1.20.1", runs.COMMAND, "trained only one network"],
        ),
        (runs.view, set(), ["has trained so far", "400 KB"]),
    ],
)
def test_each_kind_of_run(show, make, charts, texts):
    page = show(make(), **PHONE)
    assert page.evaluate(FIND_OVERFLOW) == []
    assert list_drawn_charts(page) == charts
    content = page.inner_text("main")
    assert [text for text in texts if text not in content] == []
    assert not re.search(r"\b(nan|undefined)\b|None\b(?! was)", content)


def test_int8_and_gpu_readings_with_every_latency_called_estimated(show):
    page = show(runs.int8_estimated())
    assert not re.search(
        r"(?<!estimated )latency(?! 0\.5ms)", page.text_content("main").split("Repeat")[0], re.I
    )
    assert re.search(r"fp32\s+int8 \(exported\).*910 KB\s+268 KB", page.inner_text("#variants"), re.S)
    assert re.search(r"1\.4 GB.*71%.*Energy\s+not available", page.inner_text("#gpu"), re.S)
    assert page.eval_on_selector_all(".gallery img", "all => all.map(i => i.naturalWidth)") == [8] * 24


def test_a_point_shows_its_architecture_and_gives_its_command(show):
    run = replace(runs.images(blocks=20), directory="my runs/it's $HOME")
    page = show(run)
    page.get_by_role("button", name="File size").click()
    assert page.text_content("#trade-off-2 .shape-label-text") == "budget 400 KB"
    ticks = page.locator("#trade-off-2 .xtick").all_text_contents()
    assert len(ticks) > 2 and all(tick.endswith(" KB") for tick in ticks)
    assert "500 µs" in page.locator("#trade-off-1 .xtick").all_text_contents()
    hover_text = hover_over(page, "#trade-off-2 .point")
    assert run.result.architecture in hover_text
    assert format_cost(run.result.size_bytes, "size_bytes") in hover_text
    page.mouse.down()
    page.mouse.up()
    command = shlex.split(page.locator("#picked code:visible").inner_text())
    assert command == ["edgenas", "export", run.directory, "--trial", str(run.result.trial)]


def test_names_stay_text(show):
    run = runs.images(NAMES, trials=12, target=MARKUP, versions={MARKUP: MARKUP})
    hostile = {"architecture": "<i>conv</i>", "phase": NAMES[0], "detail": MARKUP}
    events = [trial.model_copy(update=hostile) for trial in run.trials]
    events.append(Batch(phase=MARKUP, architectures=[], trials=[], figures={MARKUP: 1.0}))
    page = show(replace(run, events=events, data=MARKUP, directory=MARKUP, command=MARKUP))
    assert page.text_content("h1") == MARKUP
    assert page.locator("#confusion .xtick").all_text_contents() == NAMES
    assert page.locator("#confusion .ytick").all_text_contents() == NAMES
    assert NAMES[0] in page.locator("#progress .legendtext").all_text_contents()
    assert "<i>conv</i>" in hover_over(page, "#trade-off-1 .point")
    assert page.locator("main a[href], main svg a, img[src=x]").count() == 0


def test_on_a_phone_a_swipe_scrolls_a_tap_selects_and_every_class_has_its_label(show):
    labels = ["WALKING", "WALKING_UPSTAIRS", "WALKING_DOWNSTAIRS", "SITTING", "STANDING", "LAYING"]
    run = runs.images(labels, trials=30)
    page = show(run, **PHONE)
    for axis in "xy":
        visible = (
            "ticks => ticks.filter(t => t.checkVisibility({opacityProperty: true})).map(t => t.textContent)"
        )
        assert page.eval_on_selector_all(f"#confusion .{axis}tick text", visible) == labels

    assert page.locator(".modebar-btn:visible").count() == 0
    page.locator("#trade-off-1 .point").last.tap(force=True)
    assert page.locator("#picked code:visible").inner_text().endswith(f"--trial {run.result.trial}")

    read_state = "[scrollY, document.getElementById('trade-off-1').layout.yaxis.range]"
    scroll_before, range_before = page.evaluate(read_state)
    box = page.locator("#trade-off-1").bounding_box()
    session, start_y = page.context.new_cdp_session(page), box["y"] + box["height"] / 2
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
        points = [] if kind == "touchEnd" else [{"x": 200 + 4 * step, "y": start_y - 20 * step}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function("start => scrollY > start + 40", arg=scroll_before)
    assert page.evaluate(read_state)[1] == range_before


def test_the_page_and_its_charts_follow_the_color_scheme(show):
    page = show(runs.images(trials=12))
    read_colors = """() => [
        getComputedStyle(document.querySelector("section")).backgroundColor,
        document.querySelector("#progress .main-svg").style.backgroundColor,
        getComputedStyle(document.body).color,
        document.querySelector("#progress .xtick text").style.fill,
    ]"""
    assert page.evaluate(read_colors) == ["rgb(255, 255, 255)"] * 2 + ["rgb(27, 35, 48)"] * 2
    page.emulate_media(color_scheme="dark")
    page.locator('#progress .main-svg[style*="rgb(26, 32, 42)"]').wait_for()
    assert page.evaluate(read_colors) == ["rgb(26, 32, 42)"] * 2 + ["rgb(228, 232, 239)"] * 2


def test_a_table_names_its_label_and_gives_one_threshold_everywhere(show):
    run = runs.add_samples(runs.rare_binary(), runs.TABLE_SPEC, "<b>{}</b>.csv", label_name=MARKUP)
    predicted = (run.predictions.outputs[:, 1] >= 0.95004).astype(np.int64)
    result = run.result.model_copy(update={"threshold": 0.95004})
    page = show(replace(run, result=result, predictions=replace(run.predictions, predicted=predicted)))
    assert page.inner_text("#predicted-column") == f"It predicts {MARKUP} from 2 of the other columns."
    assert page.inner_text("#threshold b") == "0.95004"
    assert "exported: threshold 0.95004" in hover_over(page, "#precision-recall .trace:nth-child(3) .point")
    row = next(row for row in run.predictions.worst_rows if predicted[row] != run.predictions.targets[row])
    assert page.locator("#worst .source").first.inner_text() == f"<b>{row}</b>.csv"


@pytest.mark.parametrize(
    ("make_run", "input_spec"),
    [
        (runs.images, runs.AUDIO_SPEC),
        (runs.regression, runs.SENSOR_SPEC),
        (runs.several_outputs, runs.AUDIO_SPEC),
    ],
)
def test_the_worst_samples_have_a_source_a_plot_and_for_audio_a_player(show, make_run, input_spec):
    run = runs.add_samples(make_run(), input_spec)
    page = show(run, **PHONE)
    assert page.evaluate(FIND_OVERFLOW) == []
    card = page.locator("#worst figure").first
    assert card.locator(".source").inner_text() in [f"takes/{row}.wav" for row in run.predictions.worst_rows]
    if input_spec.kind == "audio":
        assert card.locator("polyline").count() == 1
        assert card.locator("audio").evaluate("audio => audio.play().then(() => audio.duration)") == 0.5
    else:
        assert card.locator("polyline").count() == 3
        assert card.locator(".plot span:first-child").all_text_contents() == list(input_spec.columns)
