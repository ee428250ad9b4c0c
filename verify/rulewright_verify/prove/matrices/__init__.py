"""Identities of real matrices at every size, by rewriting in the algebra that their inverses and guards generate.

- `prover` splits a rule into cases, and `case` runs the rounds of one.
- `forms` prepares the terms, `definedness` finds which are defined, and `reading` turns them into polynomials.
- `words` has those polynomials. `completion` searches for their consequences, which `certificates` checks.
- `ratios` and `scalars` are their coefficients, with `oracle` for what is left to the solver.
- `algebra`, `traces`, `determinants`, `patterns`, `powers`, `regularity` and `squares` state the trusted laws.
"""

from rulewright_verify.prove.matrices.prover import by_algebra

__all__ = ["by_algebra"]
