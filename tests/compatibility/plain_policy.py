"""A user's plain Python policy. `plain.pickle` refers to it by module and class name, so neither may change."""


class LeastRewarded:
    def __init__(self):
        self.totals = [0.0, 0.0, 0.0]

    def choose(self, arms, rng):
        return min(arms, key=self.totals.__getitem__)

    def update(self, arm, reward):
        self.totals[arm] += reward
