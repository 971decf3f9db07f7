"""Readers for the label formats that tools export."""
