"""Fixtures for data that lives outside the repository. Tests that need it skip without it."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Other people's test data, in a folder beside the checkout."""
    folder = Path(__file__).absolute().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def corpus():
    """Finds a file of the real-model corpus by its relative path, such as `onnx/bert.onnx`."""

    def find(name):
        path = Path(os.environ.get("MSPY_CORPUS", "corpus")) / name
        if "MSPY_CORPUS" not in os.environ or not path.exists():
            pytest.skip(f"{name} is not in the folder that MSPY_CORPUS names")
        return path

    return find
