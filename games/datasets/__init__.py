"""Readers for recorded rounds: users' tables, episode records and RefBank studies."""
