"""What both enumerators use once they have terms: tables of nodes, matching, explaining, and the ledger of results."""
