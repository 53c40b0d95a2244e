"""K-Means: the estimators, and the steps that they are made of."""
