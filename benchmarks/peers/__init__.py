"""Adapters for the peer libraries, one module for each problem family. Nothing here is timed.

Every peer is optional and is imported on first use. Install the peers in addition to the `dev` extra. Vowpal
Wabbit builds from source, with CMake and a C++ compiler. The packages in the second command declare older
versions of Python or of their dependencies, but run on the current ones.

pip install bayesianbandits contextualbandits gittins mabwiser river vowpalwabbit dill docopt pyyaml tqdm
pip install --no-deps --ignore-requires-python banditlab obp rlberry rlberry-scool adastop multimethod==1.10
"""

import importlib.util

PEER_MODULES = {
    "banditlab": "mab_framework",
    "bayesianbandits": "bayesianbandits",
    "contextualbandits": "contextualbandits",
    "gittins": "gittins",
    "MABWiser": "mabwiser",
    "obp": "obp",
    "river": "river",
    "rlberry": "rlberry_scool",
    "Vowpal Wabbit": "vowpalwabbit",
}
MISSING_PEERS = [name for name, module in PEER_MODULES.items() if importlib.util.find_spec(module) is None]


def select_installed[T](by_peer: dict[str, T]) -> dict[str, T]:
    """Return `by_peer` without the entries of peers that are not installed."""
    return {name: value for name, value in by_peer.items() if name not in MISSING_PEERS}
