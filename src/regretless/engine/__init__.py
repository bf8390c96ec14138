"""The state layout and arm selection that simulation, serving and replay share.

Start with `policy_state`, which defines the terms. A bandit policy is a `PolicyKernels` (how to score the arms)
that contains a `ModelKernels` (how to learn from rewards). `initialization` allocates a `PolicyState` for it,
and `arm_selection` runs its kernels on that state.
"""
