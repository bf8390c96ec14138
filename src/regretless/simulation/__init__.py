"""Monte Carlo simulation of policies on problems whose true parameters are known."""
