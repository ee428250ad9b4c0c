"""JAX. Importing this file does not import it."""
