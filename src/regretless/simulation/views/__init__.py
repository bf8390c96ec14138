"""Tables, plots and reports of simulation results."""

PANEL_NAMES = ("regret", "reward", "optimal", "spread", "arms", "growth", "details")
