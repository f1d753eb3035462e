"""Fits without a penalty, which need well-conditioned coordinates of their own."""
