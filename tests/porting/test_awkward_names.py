"""Whatever a model calls its nodes and tensors stays text in all that mspy prints and writes."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import onnx
import pytest
from helpers.atc_script import handed_to_atc
from helpers.onnx_text import parse

from mspy.cli import execute

MODEL = """g (float[4,16] x) => (float[4,16] y) <float far = {3000}> {
    [away] a = Add(x, far)  [wave] y = Sin(a) }"""
NAMES = {
    "shell": 'it\'s "$(touch oops)" `touch oops` $HOME \\ * 平方 &>oops',
    "markup": "</script>]]><img src=x onerror=oops><!-- &amp {{7*7}}",
    "control": "a\x1b[2J\x07\x7f\x85\u202e\uffffb",
    "lines": "a\ntouch oops\r\nPASS b",
    "zero": "a\0b",
    "list": "a;b:1,2",
}


def saved(folder, node="", tensor=""):
    model = parse(MODEL)
    for each in model.graph.node:
        each.name += node
        for names in each.input, each.output:
            names[:] = [name + tensor for name in names]
    for value in *model.graph.input, *model.graph.output, *model.graph.initializer:
        value.name += tensor
    onnx.save(model, folder / "m.onnx")
    return "m.onnx"


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: found.append(tag)
    parser.feed(page.read_text())
    return found


def assert_harmless(capsys):
    for line in "".join(capsys.readouterr()).split("\n"):
        assert line.isprintable() and not line.startswith(("PASS b", "touch"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_check(tmp_path, capsys, name):
    for stem, suffix in ("plain", "_"), ("odd", name):
        files = "--html", f"{stem}.html", "--junit", f"{stem}.xml"
        assert execute(["check", saved(tmp_path, suffix, suffix), *files]) == 1
    assert_harmless(capsys)
    assert tags(tmp_path / "odd.html") == tags(tmp_path / "plain.html")
    odd, plain = (list(ElementTree.parse(f"{stem}.xml").iter()) for stem in ("odd", "plain"))
    assert [each.tag for each in odd] == [each.tag for each in plain]
    assert not name.isprintable() or any(name in (each.text or "") for each in odd)


def prepare(model, *options):
    return execute(["prepare", model, "-o", "ready", "--soc_version", "Ascend910B4", *options])


@pytest.mark.parametrize("name", [*NAMES.values()][:4], ids=[*NAMES][:4])
def test_prepare(tmp_path, capsys, name):
    node = name.replace("\n", "").replace("\r", "")
    assert prepare(saved(tmp_path, node, name)) == 0
    assert_harmless(capsys)
    ready = tmp_path / "ready"
    assert handed_to_atc(ready)["input_shape"] == f"x{name}:4,16"
    assert not list(tmp_path.rglob("oops")) and "img" not in tags(ready / "report.html")
    kept = json.loads((ready / "report.json").read_text())["keep_dtype"]
    assert kept == [f"away{node}", f"wave{node}"]
    assert (ready / "keep_dtype.cfg").read_text().split("\n") == [*kept, ""]


@pytest.mark.parametrize("name", ["lines", "zero"])
def test_a_node_that_no_keep_dtype_file_can_name_is_an_error(tmp_path, capsys, name):
    assert prepare(saved(tmp_path, node=NAMES[name])) == 2
    assert "rename the node" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["list", "zero"])
def test_an_input_that_atc_cannot_be_told_of_needs_a_fixed_shape(tmp_path, capsys, name):
    assert prepare(saved(tmp_path, tensor=NAMES[name])) == 0
    assert "input_shape" not in handed_to_atc(tmp_path / "ready")
    model = onnx.load("m.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, "open.onnx")
    capsys.readouterr()
    assert execute(["check", "open.onnx", "--json"]) == 1
    assert [x["rule"] for x in json.loads(capsys.readouterr().out)["refusals"]] == ["input_names"]
