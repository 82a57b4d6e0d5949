import functools
import http.server
import os
import re
import sys
import threading
from pathlib import Path

import pytest
from export import tools

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_c_trains_the_digits_and_is_clean_under_valgrind(tmp_path):
    tools.require_x86_linux("avx2")
    valgrind, folder = tools.tool("valgrind"), EXAMPLES / "c_training"
    tools.run(sys.executable, folder / "export.py", tmp_path, "--target", "x86-64-v3")
    program = tools.build(tmp_path, (folder / "train.c").read_text(), *tmp_path.glob("*.o"), "-O2")

    printed = tools.run(program, tmp_path / "digits.bin").decode()
    assert float(re.search(r"held-out images: ([\d.]+)%", printed)[1]) >= 95  # as in Python

    strictly = ["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all"]
    printed = tools.run(valgrind, *strictly, program, tmp_path / "digits.bin", "1")
    assert b"Accuracy" in printed


@pytest.mark.slow
def test_the_page_trains_in_a_browser(tmp_path):
    browser = tools.tool("chromium", "chromium-browser", "google-chrome")
    tools.require_wasm_linker()
    tools.run(sys.executable, EXAMPLES / "web" / "export.py", tmp_path / "site")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--virtual-time-budget=60000", "--dump-dom"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            page = tools.run(browser, *flags, f"http://127.0.0.1:{server.server_port}/").decode()
        finally:
            server.shutdown()
    status = re.search(r"<output>(.*)</output>", page)[1]
    assert status.startswith("Step 1200 of 1200: loss ")
    assert float(status.split()[-1]) < 0.02  # it starts near log 2
