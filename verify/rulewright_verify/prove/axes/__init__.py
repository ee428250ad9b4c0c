"""Proofs at every rank for rules that name axes anywhere, reorder them, or give each axis its own numbers.

`planner` follows a rule's axes through its operators, and `frames` has the solver label them. `scenes` builds rules of
fixed rank from the labels. `merging`, `linear` and `profiles` each say which of those stand for all ranks, and `prover`
proves them. `flat` and `parts` are for rules that reshape.
"""
