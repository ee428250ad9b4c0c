"""Reading and printing the rule language. Text is parsed and never executed."""
