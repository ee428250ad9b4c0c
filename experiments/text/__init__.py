"""The text campaign: generated rules, judged by NumPy running their text.

Only `campaign` imports rulewright, so a parser that misreads a rule cannot mislead the judge too. To cover a new
operator or spelling, add a line to grammar.txt. If NumPy has no ufunc of that name, add its meaning to `functions`.
A test names each function of the language that either of them lacks.
"""
