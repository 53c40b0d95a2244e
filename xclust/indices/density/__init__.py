"""The indices for clusters of any shape, which follow each row's nearest rows."""
