"""Runs the examples of docs/deploying.md. .ci/run installs the runtimes and sets the variables."""

import os
import subprocess
from contextlib import chdir
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

import edgenas
from tests.reporting.test_browser import browser  # noqa: F401
from tests.samples import stripes
from tests.test_docs import examples, run_page

PAGE = "docs/deploying.md"


def find_example(language, first_word):
    return next(text for name, text in examples(PAGE) if name == language and text.startswith(first_word))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds the run `parts`, and what the page's Python and edgenas commands write."""
    with chdir(path := tmp_path_factory.mktemp("deploying")):
        photos = stripes(Path("photos"), count=20, side=32)
        edgenas.train(photos, "conv(8,s=2) gap", out="parts", input_size=24, epochs=20)
        assert run_page(PAGE) == 2
    return path


def test_python_and_the_fixed_batch(directory):
    assert (directory / "parts/model-batch1.onnx").exists()
    assert (directory / "inputs.bin").stat().st_size == 8 * 24 * 24 * 3


@pytest.mark.skipif("ORT" not in os.environ, reason="needs ORT, the prefix of onnxruntime-cpp")
def test_cpp(directory):
    (directory / "classify.cpp").write_text(find_example("cpp", "// classify.cpp"))
    output = subprocess.check_output(["sh", "-ec", find_example("sh", "g++")], cwd=directory, text=True)
    expected = np.array(["across", "down"])[np.load(directory / "parts/test_vectors.npz")["output"].argmax(1)]
    assert output.split() == expected.tolist() and len(set(expected)) == 2


@pytest.mark.skipif("NODE_PATH" not in os.environ, reason="needs NODE_PATH, a node_modules directory")
def test_browser(directory, browser):  # noqa: F811
    if not Path(os.environ["NODE_PATH"], "onnxruntime-web").exists():
        pytest.skip("needs onnxruntime-web in NODE_PATH")
    (directory / "index.html").write_text(find_example("html", "<!-- index.html"))
    (directory / "node_modules").symlink_to(os.environ["NODE_PATH"])
    photos = [directory / "photos" / name for name in ("across/0.JPG", "down/1.png")]
    expected = edgenas.predict(directory / "parts/model.onnx", *photos)
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        Thread(target=server.serve_forever, daemon=True).start()
        origin, requested_urls = f"http://127.0.0.1:{server.server_port}/", []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.set_default_timeout(120_000)
        try:
            page.goto(origin)
            page.locator("input:enabled").wait_for()
            for photo, label, probabilities in zip(
                photos, ("across", "down"), expected.probabilities, strict=True
            ):
                page.set_input_files("input", photo)
                percentage = (
                    page.locator("output", has_text=label).inner_text().removeprefix(label).rstrip("%")
                )
                assert float(percentage) == pytest.approx(100 * probabilities.max(), abs=3)
        finally:
            server.shutdown()
    assert all(url.startswith(origin) for url in requested_urls)
