"""Chosen methods on chosen datasets: frozen reports, and one method against another."""
