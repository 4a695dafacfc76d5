"""Turns what earlier versions stored into today's form, in memory. No other code knows an old format."""
