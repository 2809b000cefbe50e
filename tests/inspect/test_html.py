"""The page of `tvmc inspect --html`, as Chromium shows it."""

import itertools
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from model_generators.onnx.net import Net
from model_generators.tflite.builder import Graph, Tensor
from model_generators.tflite.models import recurrent_model
from tvm_rnn.cli.main import main
from tvm_rnn.driver.options import CompileOptions
from tvm_rnn.inspect.html.page import render_page
from tvm_rnn.inspect.inspect import analyse
from tvm_rnn.lower.schedule.arena import lifetimes
from tvm_rnn.lower.schedule.program import Loop, all_work

STACKED_LSTMS = Path(__file__).parents[2] / "benchmarks/models/har_lstm2_int8.tflite"
CHROMIUM_FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync
"""


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, page, width=1200, scheme="light"):
        """Load a file, which must neither fetch anything nor complain."""
        driver = self.driver
        metrics = {"width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert page.is_file()
        driver.get("about:blank")
        driver.get_log("performance")
        driver.get(page.as_uri())
        events = (json.loads(e["message"])["message"] for e in driver.get_log("performance"))
        requests = (e["params"] for e in events if e["method"] == "Network.requestWillBeSent")
        assert {request["request"]["url"] for request in requests} - {"data:,"} == {page.as_uri()}
        assert driver.get_log("browser") == []

    def each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def rectangles(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def hover(self, selector):
        """The lines that appear with the mouse over each match."""
        from selenium.webdriver import ActionChains

        tip, shown = self.driver.find_element("id", "tip"), []
        for element in self.driver.find_elements("css selector", selector):
            ActionChains(self.driver, duration=0).move_to_element(element).perform()
            shown.append(tip.text.splitlines())
        assert self.driver.get_log("browser") == []
        return shown


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs Chromium: run scripts/install-tools.sh browser")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield Browser(driver)


@pytest.fixture(scope="module")
def lstms(tmp_path_factory):
    inspection, built = analyse(STACKED_LSTMS, CompileOptions(board="nucleo_f401re", state="carry"))
    page = tmp_path_factory.mktemp("html") / "page.html"
    page.write_bytes(render_page(inspection, built, STACKED_LSTMS, None))
    return page, inspection, built.program


def inspect(directory, content, *flags, name="model", status=0):
    model, page = directory / name, directory / "page.html"
    model.write_bytes(content)
    command = ["inspect", str(model), "--board", "nucleo_f401re", "--html", str(page), *flags]
    assert main(command) == status
    return page


def assert_apart(rectangles):
    for a, b in itertools.combinations(rectangles, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) < 0.1, (a, b)


def test_rectangles_are_the_memory_plan(browser, lstms):
    page, _, program = lstms
    browser.open(page)
    tasks = len(list(all_work(program.tasks)))
    for area, size, spans in (
        ("#workspace", program.workspace_bytes, lifetimes(program.tasks)),
        ("#state", program.state_bytes, dict.fromkeys(program.state, (0, tasks - 1))),
    ):
        (frame,), drawn = browser.rectangles(area), browser.rectangles(f"{area} .tensor")
        byte, task = frame["height"] / size, frame["width"] / tasks
        assert sorted(
            (
                round((frame["bottom"] - r["bottom"]) / byte),
                round(r["height"] / byte),
                round((r["left"] - frame["left"]) / task),
                round((r["right"] - frame["left"]) / task) - 1,
            )
            for r in drawn
        ) == sorted((buffer.position, buffer.nbytes, *span) for buffer, span in spans.items())
        assert_apart(drawn)

    loop = program.tasks[0]
    assert isinstance(loop, Loop)
    (mark,), columns = browser.rectangles("#loops div"), browser.rectangles("#tasks div")
    assert browser.texts("#loops div") == ["loop of 32 steps"]
    assert (mark["left"], mark["right"]) == pytest.approx(
        (columns[0]["left"], columns[len(loop.body) - 1]["right"]), abs=0.1
    )


def test_hovering_shows_name_and_size(browser, lstms):
    page, _, program = lstms
    browser.open(page)
    shown = {name: size for name, size, *_ in browser.hover(".tensor")}
    buffers = [*lifetimes(program.tasks), *program.state, *program.inputs, *program.outputs]
    assert [size.split()[0] for size in shown.values()] == [f"{b.nbytes:,}" for b in buffers]
    assert shown["lstm0 hidden state"] == "32 bytes: 32 int8"
    assert shown["lstm1 cell state"] == "64 bytes: 32 int16"
    assert shown["serving_default_x:0"] == "192 bytes: 192 int8"
    assert browser.hover("h1") == [[]]


def test_verdict_and_layers_are_the_inspection(browser, lstms):
    page, inspection, _ = lstms
    browser.open(page)
    assert browser.texts("#verdict") == ["Fits"]
    figures = (inspection.flash.size, inspection.ram.size, inspection.cost)
    assert [text.split()[0] for text in browser.texts(".figure")] == [f"{n:,}" for n in figures]
    for column, field in ((2, "cost"), (3, "flash")):
        cells = f"#layers td:nth-child({column})"
        values = [getattr(layer, field) for layer in inspection.layers]
        assert browser.texts(cells) == [f"{value:,}" for value in values]
        widths = [bar["width"] for bar in browser.rectangles(f"{cells} i")]
        assert widths == pytest.approx([max(widths) * v / max(values) for v in values], abs=1)


def test_it_follows_the_colour_scheme_and_a_narrow_window(browser, lstms):
    brightness = {}
    for scheme in ("light", "dark"):
        browser.open(lstms[0], width=360, scheme=scheme)
        assert browser.each("html", "e.scrollWidth - e.clientWidth") == [0]
        (colour,) = browser.each("body", r"getComputedStyle(e).backgroundColor.match(/\d+/g)")
        brightness[scheme] = int(colour[1])
    assert brightness["dark"] < 64 < 192 < brightness["light"]


@pytest.mark.parametrize("options", [{}, {"keras": 3, "shuffle": True}, {"cell": "lstm"}], ids=str)
def test_an_unrolled_model_is_stacked_with_every_operator_counted(browser, tmp_path, options):
    page = inspect(tmp_path, recurrent_model(steps=40, head=3, **options))
    assert page.stat().st_size < 50_000
    browser.open(page)
    drawn, titles = Counter(), browser.texts("#before .box:not(.port) text:first-of-type")
    for kind, _, count in (title.partition(" \N{MULTIPLICATION SIGN}") for title in titles):
        drawn[kind] += int(count or 1)
    assert len(titles) < 30
    assert drawn["FULLY_CONNECTED"] == 40 + 39 + 1  # the first step has no state to multiply
    assert sorted(browser.texts("#census li")) == sorted(f"{k} {n}" for k, n in drawn.items())
    assert browser.texts("#after .frame") == ["loop of 40 steps"]
    for graph in ("#before", "#after"):
        assert_apart(browser.rectangles(f"{graph} .box"))
        assert browser.texts(f"{graph} path.back")


def test_the_body_of_a_loop_is_drawn(browser, tmp_path):
    browser.open(inspect(tmp_path, recurrent_model(form="while")))
    assert any(title.startswith("Body of WHILE") for title in browser.texts("#before h4"))
    assert {"WHILE", "TANH"} <= set(browser.texts("#before text"))


def test_operators_past_the_limit_are_declared(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("tvm_rnn.inspect.html.before._MAX_BOXES", 10)
    net = Net()
    x = net.input([1, 4])
    for _ in range(14):
        x = net.MatMul(x, net.random(4, 4))
    net.output(x)
    browser.open(inspect(tmp_path, net.content()))
    assert len(browser.texts("#before .weighted")) == 10
    assert "the last 4 operators" in browser.texts("#before p")[0]


@pytest.mark.parametrize("file_format", ["onnx", "tflite"])
def test_names_stay_text_in_a_model_with_no_workspace(browser, tmp_path, file_format):
    first = "</script><img src=x onerror=document.title=1>\"'&amp;{{ 7 }}"
    second, shown_second = "<!--状態\n入力\u202e", r"<!--状態\n入力\u202e"
    if file_format == "onnx":
        net = Net()
        net.Tanh(net.input([1, 4], name=first))
        net.nodes[0].output[0] = second
        net.output(second)
        content = net.content()
    else:
        graph = Graph()
        x, y = Tensor([1, 4], name=first), Tensor([1, 4], name=second)
        content = graph.serialise(graph.add("TANH", [x], y))
    name = "<img src=x onerror=alert(1)>\"'.model"
    browser.open(inspect(tmp_path, content, name=name))
    assert browser.texts("h1") == [name]
    assert browser.driver.title.startswith(name)
    assert (len(browser.texts("script")), browser.texts("img")) == (1, [])
    for ports in ("#ports .tensor", "#before .port", "#after .port"):
        assert [lines[0] for lines in browser.hover(ports)] == [first, shown_second]
    assert "Workspace none is needed" in browser.texts("#memory h3")


def test_a_model_over_budget_has_its_page(browser, tmp_path):
    content = recurrent_model("rnn", "cell", "int8")
    browser.open(inspect(tmp_path, content, "--max-flash", "123", status=4))
    assert browser.texts("#verdict") == ["Does not fit"]
    assert browser.texts(".card.over h3") == ["Flash"]
    assert "123" in browser.texts("#problems")[0]
    assert browser.texts("#workspace .tensor")


def test_an_unsupported_operator_is_named_as_text(browser, tmp_path):
    graph = Graph()
    content = graph.serialise(graph.add("<img src=x>", [Tensor([1, 4])], Tensor([1, 4])))
    browser.open(inspect(tmp_path, content, status=4))
    assert browser.texts("#verdict") == ["Cannot be compiled"]
    assert "<img src=x>" in browser.texts("#problems")[0]
    assert browser.texts("img") == []
