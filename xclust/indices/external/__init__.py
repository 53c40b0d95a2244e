"""The indices that compare two labelings, from their contingency table."""
