"""Exists as an extension module only after a build, which is how `import mspy` can tell."""
