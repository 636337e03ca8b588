from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mspy
from mspy.cann.aipp import PIXEL_FORMATS, Aipp
from mspy.cann.options import AtcOptions
from mspy.checking.samples import Feeder
from mspy.formats.sample_files import find_samples
from mspy.ir import TensorType, dims
from mspy.support.errors import FileError, InputError

H, W = dims.symbol("h"), dims.symbol("w")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()


def read(shape):
    return [each.load()["x"] for each in find_samples(["d"], {"x": TensorType("u1", shape)})]


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tif", "a.webp"])
def test_an_input_of_bytes_takes_the_pixels_in_its_own_layout(name):
    Image.fromarray(PIXELS).save(f"d/{name}", lossless=True)
    assert np.array_equal(read([1, H, W, 3])[0], PIXELS[None])
    assert np.array_equal(read([3, H, W])[0], PIXELS.transpose(2, 0, 1))
    assert np.array_equal(read([2, H, W, 3])[0], [PIXELS, PIXELS])


@pytest.mark.parametrize(
    ("sides", "size"), [((12, W), (12, 20)), ((H, 5), (3, 5)), ((7, 7), (7, 7))]
)
def test_a_fixed_side_is_met_and_an_open_one_keeps_the_proportions(sides, size):
    Image.new("RGB", (10, 6), (1, 2, 3)).save("d/a.png")
    assert np.array_equal(read([*sides, 3])[0], np.broadcast_to([1, 2, 3], (*size, 3)))


def test_pictures_are_read_as_a_viewer_shows_them():
    upright = Image.Exif()
    upright[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("d/1.png", exif=upright)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("d/2.png")
    Image.new("RGBA", (2, 2)).save("d/3.png")
    Image.new("CMYK", (2, 2), (0, 255, 255, 0)).save("d/4.tif")
    turned, deep, clear, printed = read([H, W, 3])
    assert np.array_equal(turned, PIXELS)
    assert np.array_equal(deep, PIXELS[..., [0, 0, 0]])
    assert (clear == 255).all() and (printed == [255, 0, 0]).all()


def test_pictures_beside_arrays_are_no_samples():
    Image.fromarray(PIXELS).save("d/a.png")
    np.save("d/a.npy", PIXELS[:2])
    assert [x.shape for x in read([H, W, 3])] == [(2, 10, 3)]


def test_a_picture_pairs_with_the_arrays_of_other_inputs():
    Image.fromarray(PIXELS).save("d/x.png")
    np.save("d/size.npy", [6, 10])
    (sample,) = find_samples(["d"], {"x": TensorType("u1", [H, W, 3]), "size": None})
    assert {name: x.shape for name, x in sample.load().items()} == {"x": (6, 10, 3), "size": (2,)}


@pytest.mark.parametrize("kept", [0, 20, 100])
def test_a_damaged_picture_is_named(kept):
    Image.fromarray(PIXELS).save("d/a.png")
    Path("d/a.png").write_bytes(Path("d/a.png").read_bytes()[:kept])
    with pytest.raises(FileError, match=r"d/a\.png"):
        read([H, W, 3])


@pytest.mark.parametrize("source", ["d", "d/a.png"])
def test_no_scale_is_guessed_for_a_model_of_floats(source):
    Image.fromarray(PIXELS).save("d/a.png")
    with pytest.raises(InputError, match="is a picture") as raised:
        mspy.check(mspy.trace(lambda x: x + 1, np.zeros((1, 3, 6, 10), "f4")), source)
    assert "--mean" in raised.value.hint


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_through_aipp_the_model_sees_the_normalised_picture(pixel_format):
    blocks = PIXELS.repeat(2, 0).repeat(2, 1)  # NV12 has one colour for four pixels.
    picture = Image.fromarray(blocks).convert("L" if pixel_format == "gray" else "RGB")
    picture.save("d/a.png")
    expected = (np.atleast_3d(picture).transpose(2, 0, 1)[None] - 100.0) / 50
    graph = mspy.trace(lambda x: x + 1, expected.astype("f4"))
    feeder = Feeder(graph, AtcOptions(aipp=(Aipp.of([100], [50], pixel_format),)))
    (x,) = feeder.feed(feeder.samples("d")[0], {}, {}).inputs
    levels = 4 if pixel_format.startswith("nv") else 0.001
    np.testing.assert_allclose(x, expected, atol=levels / 50)


def test_pictures_of_many_widths_are_padded_with_what_normalises_to_zero():
    for width in 10, 6, 4:
        Image.fromarray(PIXELS[:, :width]).save(f"d/{width}.png")
    graph = mspy.trace(lambda x: x.sum((2, 3)), TensorType("f4", [1, 3, 6, W]))
    report = mspy.prepare(graph, "ready", "d", mean=[100], std=[50], max_profiles=2)
    assert report.passed and report.padding.samples == report.padding.unchanged == 1
    assert "pixels of 100" in report.padding.how
