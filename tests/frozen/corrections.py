"""What the first release recorded wrongly. Nothing else that is frozen may weaken."""

# "RULESET RULE": the claims of its lock entry that were withdrawn, spelt as in locks.json, and why they were wrong.
WITHDRAWN_CLAIMS: dict[str, tuple[list[str], str]] = {}

# "RULESET RULE": why the rule of that name had to be restated, which gave it another id and other evidence.
RESTATED_RULES: dict[str, str] = {}

# "CORPUS_FILE RULE": its right status, and why the release's was wrong.
CORRECTED_VERDICTS: dict[str, tuple[str, str]] = {}
