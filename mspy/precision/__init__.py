"""Where float16 breaks a model, and the fix."""
