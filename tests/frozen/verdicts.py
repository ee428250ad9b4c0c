"""Holds verdicts on the corpus to the first release's. The tests that prove the corpus call this."""

from tests.frozen.corrections import CORRECTED_VERDICTS
from tests.frozen.record import frozen_claims

# What may stand in the place of a status, besides itself.
STRONGER = {"tested": ("bounded", "proved"), "bounded": ("proved",)}


def weakened(file, verdicts):
    """The rules of a corpus file whose verdict says less than it did, each with what it says."""
    found = {f"{file} {verdict.rule.name}": verdict for verdict in verdicts}
    released = {key: claims for key, claims in frozen_claims("verdicts").items() if key.startswith(f"{file} ")}
    assert released
    lost = {}
    for key, (status, *scope) in released.items():
        if key in CORRECTED_VERDICTS:
            status, scope = CORRECTED_VERDICTS[key][0], []
        verdict = found[key]
        if verdict.status not in (status, *STRONGER.get(status, ())) or any(s not in verdict.scope for s in scope):
            lost[key] = verdict.status, verdict.scope
    return lost
