"""The audit package: a zip of journals and what follows from them, which can be checked with no store."""
