"""Types, terms, sizes, shapes and index formulas."""
