"""Translating a scalar statement: which variables are truth values, and what each node is called here."""

from __future__ import annotations

import keyword
import re
from functools import reduce

from rulewright.errors import RulewrightError, how_many
from rulewright.ir.dtypes import BOOL, DType
from rulewright.rules.importers.defines import RUST, undefined
from rulewright.rules.importers.tree import Draft, InexpressibleError, Node, Statement
from rulewright.rules.importers.vocabulary import DIVISIONS, Meaning, Vocabulary, word_literal

_NUMBER = re.compile(r"[-+]?([0-9]+/[0-9]+|([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?)")
_TRUTHS = {"true": "True", "false": "False"}
_CONSTANTS = frozenset({"pi", "e", "infinity", "inf", "nan"})
_RESERVED = frozenset({"np", "numpy", "nan", "inf", "const", "index", "size", "ruleset"})


def variable_name(spelt: str, taken: dict[str, str]) -> str:
    """A name of our language for another tool's variable, different from those in `taken`, to which it is added."""
    if spelt not in taken:
        name = re.sub(r"\W", "_", spelt.lstrip("?"), flags=re.ASCII)
        name = name if name[:1].isalpha() else f"v{name}"
        while keyword.iskeyword(name) or name in _RESERVED or name in taken.values():
            name += "_"
        taken[spelt] = name
    return taken[spelt]


class _Translation:
    def __init__(self, statement: Statement, format: str, domain: DType, table: Vocabulary) -> None:
        self.format, self.domain, self.table = format, domain, table
        # Where variables are marked with `?`, as they always are in egg's macros, any other name is a constant.
        self.marked = statement.marks_variables or any(n.head.startswith("?") and not n.args for n in statement.nodes())
        self.names: dict[str, str] = {}
        self.truths, self.constants = set(statement.truths), statement.constants
        self.numbers = {arg.head for n in statement.nodes() if self._does_arithmetic(n) for arg in n.args}
        self.definitions: dict[str, None] = {}

    def _does_arithmetic(self, node: Node) -> bool:
        meaning = self.table.get((node.head.lower(), min(len(node.args), 2)))
        return meaning is not None and meaning.takes[0] == "n" and not meaning.also_logical and self.domain is not BOOL

    def meaning(self, node: Node, truth: bool = False) -> tuple[Meaning, tuple[Node, ...]]:
        """What a node's operator means, and its operands. `truth` says that the node is used as a condition."""
        # Halide's `can_prove(condition, this)` is handed the simplifier itself.
        args = node.args[:1] if node.head == "can_prove" else node.args
        head = node.head.lower()
        binary = self.table.get((head, 2))
        found = self.table.get((head, len(args))) or (binary if binary and binary.chains and len(args) > 2 else None)
        if found:
            is_negation = truth and len(args) == 1
            if found.also_logical and (is_negation or self.all_truths(list(args))):
                return found.also_logical, args
            return found, args
        if head.startswith(RUST):
            raise InexpressibleError(undefined(node.head, len(args)))
        if counts := sorted(count for name, count in self.table if name == head):
            problem = f"`{node.head}` has {how_many(len(args), 'operand')}"
            raise RulewrightError(problem, f"give it {' or '.join(map(str, counts))}", node.place)
        if head in ("/", "div", "%", "mod") and self.format != "cvc5" and self.domain is not BOOL:
            raise InexpressibleError(f"`{head}` needs a way to round integers: give `--division {'|'.join(DIVISIONS)}`")
        raise InexpressibleError(f"`{node.head[:40]}` has no known meaning over {self.domain}")

    def is_truth(self, node: Node) -> bool:
        if not node.args or word_literal(node):
            return self.domain is BOOL or node.head in self.truths or node.head.lower() in _TRUTHS
        meaning, args = self.meaning(node)
        return self._any_truth(meaning, args) if meaning.gives == "t" else meaning.gives == "b"

    def _any_truth(self, meaning: Meaning, args: tuple[Node, ...]) -> bool:
        """Whether the operands that may have either type are truth values: one is, and all can be."""
        return self.all_truths([arg for arg, kind in zip(args, meaning.takes, strict=False) if kind == "t"])

    def all_truths(self, nodes: list[Node]) -> bool:
        known = [self.is_truth(node) for node in nodes]
        return any(known) and all(truth or self._may_be_truth(node) for node, truth in zip(nodes, known, strict=True))

    def _may_be_truth(self, node: Node) -> bool:
        if not node.args:
            return node.head in ("0", "1") or not (_NUMBER.fullmatch(node.head) or node.head in self.numbers)
        meaning = self.table.get((node.head.lower(), len(node.args)))
        return meaning is not None and (
            meaning.gives != "n" or (meaning.also_logical is not None and len(node.args) == 1)
        )

    def text(self, node: Node, truth: bool) -> str:
        """The node as a truth value or as a number.

        A variable that is asked for a truth value becomes one, unless the statement also does arithmetic on it: the
        rule would then be proved for 0 and 1 alone.
        """
        if not node.args or word_literal(node):
            return self._leaf(node, truth)
        meaning, args = self.meaning(node, truth)
        either = (truth and meaning.gives == "t") or self._any_truth(meaning, args)
        kinds = meaning.takes.ljust(len(args), meaning.takes[-1])
        texts = [self.text(a, kind == "b" or (kind == "t" and either)) for a, kind in zip(args, kinds, strict=True)]
        text = reduce(meaning.template.format, texts) if meaning.chains else meaning.template.format(*texts)
        if meaning.definition:
            self.definitions[meaning.definition] = None
        return self._converted(text, either if meaning.gives == "t" else meaning.gives == "b", truth)

    def _converted(self, text: str, is_truth: bool, wanted: bool) -> str:
        if is_truth == wanted:
            return text
        if self.domain is BOOL:
            raise InexpressibleError("it does arithmetic, which has no meaning over bool")
        return f"({text} != 0)" if wanted else f"cast({text}, {self.domain})"

    def _leaf(self, node: Node, truth: bool) -> str:
        head = node.head
        if word := word_literal(node):
            if word[1] != self.domain.bits or not self.domain.is_word:
                raise InexpressibleError(f"it has a literal of {word[1]} bits, and the domain is {self.domain}")
            return self._converted(str(word[0]), False, truth)
        if head.lower() in _TRUTHS:
            return self._converted(_TRUTHS[head.lower()], True, truth)
        if _NUMBER.fullmatch(head):
            return str(head == "1") if truth and head in ("0", "1") else self._converted(f"({head})", False, truth)
        symbol = self.marked or not re.fullmatch(r"[^\W\d][\w.']*", head)
        if not head.startswith("?") and (symbol or (self.format in ("ruler", "egg") and head.lower() in _CONSTANTS)):
            raise InexpressibleError(f"the constant `{head[:40]}` has no known meaning")
        if truth and head not in self.numbers:
            self.truths.add(head)
        return self._converted(variable_name(head, self.names), self.is_truth(node), truth)

    def declaration(self, spelt: str) -> str:
        name = self.names[spelt]
        constant = spelt in self.constants or (self.format == "halide" and re.fullmatch(r"c\d+", name))
        return f"{'const ' if constant else ''}{name}[]{': bool' if spelt in self.truths else ''}"


def translate(statement: Statement, format: str, domain: DType, table: Vocabulary) -> Draft:
    """The statement over scalars of `domain`."""
    state = _Translation(statement, format, domain, table)
    while True:
        known = len(state.truths)
        truth = state.all_truths([statement.left, statement.right])
        left, right = state.text(statement.left, truth), state.text(statement.right, truth)
        guard = _condition(state, statement.guard) if statement.guard else ""
        if len(state.truths) == known:
            declarations = {name: state.declaration(spelt) for spelt, name in state.names.items()}
            return Draft(left, right, declarations, guard, tuple(state.definitions))


def _condition(state: _Translation, node: Node) -> str:
    if node.head in ("&&", "and") and len(node.args) > 1:
        return " and ".join(_condition(state, arg) for arg in node.args)
    return state.text(node, True)
