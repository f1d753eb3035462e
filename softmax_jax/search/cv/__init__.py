"""Cross-validation: paths of penalties, fitted on folds, and the choice among them."""
