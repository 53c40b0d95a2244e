"""What the estimators share: their parameters, the skeleton of a fit and the conventions of scikit-learn."""
