"""The HTML report, in a real browser."""

import dataclasses
import html
import json
import re
import shutil
import subprocess

import pytest

import mspy
from mspy.precision.example import example

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\">"
PROBE = """<script>
const names = () =>
  [...document.querySelectorAll("#nodes tbody td.name")].map(td => td.textContent);
const seen = { first: names(), images: document.images.length, title: document.title };
[...document.querySelectorAll("#nodes th button")].find(b => b.textContent == "Max").click();
seen.largest = names()[0];
const search = document.querySelector("#nodes input[type=search]");
search.value = "ONERROR";
search.dispatchEvent(new Event("input"));
seen.filtered = names();
seen.drawn = [...document.querySelectorAll("canvas")].map(canvas =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean));
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""


def test_a_page_of_5000_nodes_sorts_filters_plots_and_keeps_names_as_text(tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    graph, inputs = example()
    for node in graph.nodes:
        if node.name == "/head/norm/Pow":
            node.name, node.origins = HOSTILE, (HOSTILE,)
    report = mspy.check(graph, inputs, fix=True)
    filler = (report.nodes[0]._replace(node=f"filler{i}") for i in range(5000))
    path = tmp_path / "report.html"
    dataclasses.replace(report, nodes=(*report.nodes, *filler)).save_html(path, HOSTILE)
    assert not re.search(r"https?://|<link|<img", path.read_text())
    path.write_text(path.read_text().replace("</body>", PROBE))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [browser, *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom)[1]))
    assert (len(seen["first"]), seen["first"][0]) == (50, report.nodes[0].node)
    assert (seen["largest"], seen["filtered"]) == (HOSTILE, [HOSTILE])
    assert (seen["images"], seen["title"], seen["drawn"]) == (
        0,
        f"{HOSTILE}: mspy check",
        [True, True],
    )
