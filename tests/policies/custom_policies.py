"""Policies as users write them."""

import math
from collections import Counter

import regretless as rl


class CustomUCB(rl.IndexPolicy):
    c: float = 2.0

    def index(self, arm, t):
        return arm.mean + math.sqrt(self.c * math.log(t) / arm.pulls)


class PlainThompson:
    def __init__(self, prior=1):
        self.prior, self.wins, self.losses = prior, Counter(), Counter()

    def choose(self, arms, rng):
        return max(arms, key=lambda arm: rng.beta(self.prior + self.wins[arm], self.prior + self.losses[arm]))

    def update(self, arm, reward):
        self.wins[arm] += reward
        self.losses[arm] += 1 - reward
