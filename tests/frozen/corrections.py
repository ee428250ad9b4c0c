"""What the first release recorded wrongly. Nothing else that is frozen may weaken."""

# "RULESET RULE": the claims of its lock entry that were withdrawn, spelt as in locks.json, and why they were wrong.
WITHDRAWN_CLAIMS: dict[str, tuple[list[str], str]] = {
    "systemml systemml/pow-1x1-to-scalar": (
        ["float16", "bfloat16", "float32", "float64"],
        "NumPy takes `sqrt` or `x * x` for a scalar exponent, and `pow` for an array of one element",
    ),
}

# "RULESET RULE": why the rule of that name had to be restated, which gave it another id and other evidence.
RESTATED_RULES: dict[str, str] = {}

# "CORPUS_FILE RULE": its right status, and why the release's was wrong.
CORRECTED_VERDICTS: dict[str, tuple[str, str]] = {
    "open-hold empty-product": ("proved", "a guard on sizes alone made it vacuous"),
    "open-hold empty-column-sums": ("proved", "a guard on sizes alone made it vacuous"),
    "open-hold square-one-bit": ("proved", "the 2 of `square` wrapped"),
    "open-hold square-two-bits": ("proved", "the 2 of `square` wrapped"),
}

# The rules of texts.json that were read as other rules, so that their ids are not theirs.
MISREAD_TEXTS = {
    "unused-array": "an unused declaration made an index a size",
    "square-is-one": "the 2 of `square` wrapped",
    "square-one-bit": "the 2 of `square` wrapped",
    "square-two-bits": "the 2 of `square` wrapped",
    "cast-literal-to-bool": "the literal wrapped before it was cast",
}
