"""Sources, tables, feature transforms and splits. Host code."""
