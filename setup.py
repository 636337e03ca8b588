"""Keeps `python setup.py build_ext --inplace` working; pyproject.toml holds the settings."""

from setuptools import find_packages, setup

setup(packages=find_packages(include=["mspy*"]))
