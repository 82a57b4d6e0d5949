"""The explorer, in headless Chromium."""

import os

import pytest
from onnx_files import awkward_model, required

import gradloom as gl

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAYER = """\
op layer(x: T[B, K], w: T[K, N]) -> y:
    h[b, n] = sum(x[b, k] * w[k, n] for k)
    t[b, n] = tanh(h[b, n])
    y[n] = max(t[b, n] for b)
"""
MARKUP = "</script><img src=x>&amp;\\N<b>"


@pytest.fixture(scope="module")
def browser(tool):
    required("pygraphviz")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with required("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium"), args=FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def visit(browser):
    """Opens a file, which may neither log an error nor fetch anything."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))

    def open_file(path):
        page.on("request", lambda r: r.url == path.as_uri() or faults.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert faults == []


@pytest.fixture
def explore(visit, tmp_path):
    def open_page(lowered):
        lowered.explore(tmp_path / "page.html")
        page = visit(tmp_path / "page.html")
        page.wait_for_selector("body[data-ready]")
        return page

    return open_page


def layer_step():
    layer = gl.loads(LAYER).layer
    step = gl.jit(gl.value_and_grad(lambda w, x: gl.ops.sum(layer(x, w))))
    return step.lower(gl.Spec((256, 512)), gl.Spec((512, 256)))


def lit(page, pane):
    page.wait_for_selector(f"#{pane} .lit")
    return "\n".join(page.locator(f"#{pane} .lit").all_text_contents())


def test_a_source_line_lights_up_its_code_and_back(explore):
    page = explore(layer_step())
    # The page opens on the slowest kernel, which on some CPUs has only the gradient of tanh.
    page.click("#source .linked:has-text('max(t')")
    page.wait_for_selector("#loops .lit:has-text('maximum(')")
    page.click("#source .linked:has-text('tanh(h')")
    page.wait_for_selector("#loops .lit:has-text('tanh(')")
    assert "@tanh." in lit(page, "llvm")
    assert "layer." in lit(page, "asm")
    assert page.locator("#llvm .lit").count() < page.locator("#llvm div").count()

    page.click("#source .linked:has-text('sum(x')")
    page.wait_for_selector("#llvm .lit:has-text('fmuladd')")
    page.click("#llvm .lit:has-text('fmuladd')")
    assert "sum(x[b, k]" in lit(page, "source")


def test_the_table_the_graph_and_the_arena_choose_kernels(explore):
    page = explore(layer_step())
    assert {"time", "GFLOP/s", "peak", "GB/s", "copy"} < set(page.locator("th").all_text_contents())
    assert page.locator(".node.saved").count() > 0
    assert page.locator(".node.backward").count() > 0
    page.click("tbody tr.k1")
    page.wait_for_selector("#llvm div:has-text('@kernel.1.')")
    page.click(".node.k0")
    page.wait_for_selector("#asm div:has-text('kernel.0.')")
    page.click("#arena .step.k1", position={"x": 2, "y": 2})
    page.wait_for_selector("#chosen:has-text('kernel 1,')")
    assert page.locator("#arena .buffer").count() > 0
    page.click("#part")
    assert page.locator(".cluster").count() == 1


def test_a_long_program_has_one_node_for_each_call(explore):
    def chain(x):
        for _ in range(40):
            x = gl.ops.softmax(x @ x)
        return x

    lowered = gl.jit(chain).lower(gl.Spec((16, 16)))
    page = explore(lowered)
    page.click("#whole")
    assert page.locator(".node").count() == sum(kernel.calls for kernel in lowered.profile())


def test_a_users_text_stays_text(explore, tmp_path):
    path = tmp_path / "<b>&amp;.loom"
    path.write_text(f"op twice(x: T[N]) -> y:\n    y[n] = 2 * x[n]  # {MARKUP}\n")
    twice = gl.load(path).twice

    def function(tree):
        return {MARKUP: twice(tree[MARKUP])}

    function.__name__ = MARKUP
    page = explore(gl.jit(function).lower({MARKUP: gl.Spec([8])}))
    assert page.locator("img, b").count() == 0
    assert path.name in page.text_content("#source h3")
    for part in ("h1", "#source", "#graph", "#loops"):
        assert MARKUP in page.text_content(part), part


def test_names_from_a_model_file_stay_text(explore, tmp_path):
    model = gl.load_model(awkward_model(tmp_path))
    page = explore(model.lower(gl.Spec((8, 32)), *[gl.Spec([32])] * 4))
    assert page.locator("img, b").count() == 0
    assert "<b>it's" in page.text_content("h1")
    assert "</script>" in page.text_content("#graph")
    assert "nodenode" in page.text_content("#graph")


def test_a_program_without_kernels(explore):
    page = explore(gl.ops.neg.lower(gl.Spec([0])))
    assert page.text_content("#chosen") == "Nothing is computed."


def test_it_displays_itself_in_a_notebook(visit, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text(f"<meta charset=utf-8>{layer_step()._repr_html_()}", encoding="utf-8")
    frame = visit(path).frame_locator("iframe")
    frame.locator("#source .linked", has_text="tanh(h").click()
    assert "layer." in frame.locator("#loops .lit").first.text_content()
