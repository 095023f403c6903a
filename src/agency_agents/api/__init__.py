"""The Python API: an agency as an object, loaded from a folder or built in code."""
