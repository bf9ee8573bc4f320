"""Summaries of finished runs, and their rendering in the terminal and in `report.html`."""
