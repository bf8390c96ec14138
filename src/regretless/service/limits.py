"""Size and time limits of requests and of the service."""

MAX_BODY_BYTES = 1_000_000
BODY_TIMEOUT_SECONDS = 30.0  # Otherwise a stalled client would hold its connection indefinitely.
MAX_DECISION_BYTES = 100_000  # One decision's context and arm features together, as JSON.
MAX_BANDITS = 1000
MAX_ARMS = 10_000  # Per bandit, including retired arms.
MAX_FEATURES = 1000  # Per context, and per arm.
MAX_BATCH_SIZE = 1000
MAX_TEXT_LENGTH = 256  # Characters in a label, a unit, a key or a policy's spec.
MAX_VALUE_LENGTH = 1000  # Characters in a feature's value.
MAX_ANALYZED_ARMS = 100  # The sequential analysis stores sums for each pair of arms.

# Decisions and rewards that may be queued for a commit. Each kilobyte of request body counts as one more.
MAX_QUEUE_WEIGHT = 20_000
QUEUE_TIMEOUT_SECONDS = 10.0  # A request that is not committed within this time gets a 503.
MAX_BACKLOG = 50_000  # Outcomes per bandit that may be in memory but not yet applied to its model.
MAX_BATCH_CPU_SECONDS = 2.0
MAX_STEP_CPU_SECONDS = 0.05  # For one `choose` and one `update`.
# Settings that scale a policy's cost. They must be bounded before the policy can be timed.
MAX_POLICY_SETTINGS = {"discount": 0.99, "episodes": 1000, "simulations": 3000, "depth": 100}
# Solving these for a horizon can take minutes, so the service rejects a horizon for them.
FINITE_HORIZON_POLICIES = ("bayes-optimal", "finite-gittins")
MAX_MODEL_BYTES = 500_000_000  # Peak memory of one model, including while it is resized.
IDEMPOTENCY_KEY_TTL_SECONDS = 86400.0
