"""Other engines' graphs: each is read into terms, rewritten by the one rewriter, and written back.

Each engine is a folder with a reader and a writer. Exported modules carry this code, so it imports only the standard
library, NumPy, its own engine, and the parts of rulewright that do the same.
"""
