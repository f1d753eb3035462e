"""Interpret a table: find its header, and read each column as numbers, dates or categories."""
