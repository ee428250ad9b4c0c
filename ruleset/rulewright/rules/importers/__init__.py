"""Reading the rules of Ruler, egg, egglog, cvc5, Halide and TASO."""

from rulewright.rules.importers.reading import FORMATS, Equation, Imported, import_rules, import_text

__all__ = ["FORMATS", "Equation", "Imported", "import_rules", "import_text"]
