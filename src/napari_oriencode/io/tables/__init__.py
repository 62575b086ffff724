"""Localization tables in other programs' formats, converted to and from our conventions."""
