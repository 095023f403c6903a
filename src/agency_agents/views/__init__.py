"""Views of a journal: results, listings and documents. They read, and change nothing."""
