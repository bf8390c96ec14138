"""Fill the generated regions of the reference pages from the code. `make docs` runs this script.

A page marks a region with `<!-- NAME -->` and `<!-- end -->`, where NAME is a key of `REGION_RENDERERS`.
`PUBLIC_API` defines the public Python interface: a name that is not listed there is internal.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import regretless as rl
from regretless.core.config import Family, Principle, Settings
from regretless.core.spec_parser import format_value
from regretless.core.tables import Table, write_csv
from regretless.evaluation.off_policy.result import Difference, Estimate
from regretless.evaluation.sequential.result import ArmResult
from regretless.policies.registry import get_policy_classes
from regretless.problems.mdp import Gym, MdpProblem
from regretless.problems.mdp.gymnasium_adapter import SpaceEncoder
from regretless.problems.registry import list_problems
from regretless.simulation.result_data import PolicyResult
from regretless.storage.log_reader import DecisionLog, read_log

REFERENCE_PAGES = sorted(Path(__file__).parent.glob("reference/*.md"))


@dataclass(frozen=True)
class ApiEntry:
    """A public function or class.

    Attributes:
        name: The name under which the page lists it.
        target: The function or class.
        members: The public methods and properties of a class, separated by spaces.
        fields: The public data attributes of a class, separated by spaces.
        has_constructor: Whether users call the class themselves.
    """

    name: str
    target: Callable[..., object]
    members: str = ""
    fields: str = ""
    has_constructor: bool = False

    def iter_callables(self) -> Iterator[tuple[str, Callable[..., object]]]:
        """Yield the qualified name and the object of each function, constructor and method."""
        if self.has_constructor or not inspect.isclass(self.target):
            yield self.name, self.target
        for member_name in self.members.split():
            if not is_property(member := getattr(self.target, member_name)):
                yield f"{self.name}.{member_name}", member


PUBLIC_API = {
    "Simulation": [
        ApiEntry("simulate", rl.simulate),
        ApiEntry("sweep", rl.sweep),
        ApiEntry(
            "Result",
            rl.Result,
            members="steps horizon summary curves differences arms bounds extend plot report to_dict",
            fields="problem conditions policies",
        ),
        ApiEntry(
            "PolicyResult",
            PolicyResult,
            members="regret reward optimal_share curve",
            fields="label policy steps details seconds",
        ),
        ApiEntry(
            "Sweep", rl.Sweep, members="title summary plot report to_dict", fields="problem conditions points"
        ),
    ],
    "Live decisions": [
        ApiEntry(
            "Bandit",
            rl.Bandit,
            members="""choose update release probabilities explain offers
                choose_batch update_batch probabilities_batch warm_start count_choices
                add_arms retire_arms remove_arms set_arms configure reseed save load snapshot restore
                arms records policy rewards floor horizon contextual decisions""",
            has_constructor=True,
        ),
        ApiEntry(
            "Decision",
            rl.Decision,
            members="to_dict to_json of",
            fields="id arm probability arm_id time context features",
        ),
        ApiEntry(
            "Decisions",
            rl.Decisions,
            members="id arm arm_id to_frame",
            fields="probability time contexts features labels identities",
        ),
        ApiEntry(
            "Ledger",
            rl.Ledger,
            members="choose reward settle configure counts warnings save load pending",
            fields="bandit",
            has_constructor=True,
        ),
    ],
    "Log evaluation": [
        ApiEntry("evaluate", rl.evaluate),
        ApiEntry(
            "Evaluation",
            rl.Evaluation,
            members="estimate headlines summary plot report to_dict",
            fields="results logging differences alpha warnings weights",
        ),
        ApiEntry(
            "Estimate",
            Estimate,
            fields="""target estimator value low high recommended rows effective_sample_size largest_weight
                steps refusal logged contextual""",
        ),
        ApiEntry("Difference", Difference, members="finding", fields="target versus value low high"),
        ApiEntry("analyze", rl.analyze),
        ApiEntry(
            "Analysis",
            rl.Analysis,
            members="ruled_out headlines summary plot report to_dict",
            fields="winner verdict settled_at arms decisions control alpha advice warnings looks",
        ),
        ApiEntry(
            "ArmResult",
            ArmResult,
            fields="arm pulls mean estimate low high lift lift_low lift_high ruled_out retired",
        ),
        ApiEntry(
            "Tracker", rl.Tracker, members="observe analysis forget state from_state", has_constructor=True
        ),
    ],
    "MDPs": [
        ApiEntry(
            "Agent",
            rl.Agent,
            members="for_problem act observe q_values policy exploring_values visits save load steps",
            has_constructor=True,
        ),
        ApiEntry(
            "problems.mdp.MdpProblem", MdpProblem, members="q_values value best_total environment dynamics"
        ),
        ApiEntry("problems.mdp.Gym", Gym, members="observations actions"),
        ApiEntry(SpaceEncoder.__name__, SpaceEncoder, members="number member"),
    ],
    "Custom policies": [
        ApiEntry("IndexPolicy", rl.IndexPolicy, members="index", fields="principle try_each_first"),
        ApiEntry("check_policy", rl.check_policy),
    ],
    "Solvers": [
        ApiEntry("planning.gittins_index", rl.planning.gittins_index),
        ApiEntry("planning.normal_gittins_index", rl.planning.normal_gittins_index),
        ApiEntry(
            "planning.BayesAdaptiveBandit",
            rl.planning.BayesAdaptiveBandit,
            members="information_values",
            fields="value best_arm action_values",
            has_constructor=True,
        ),
        ApiEntry("planning.bayes_adaptive_values", rl.planning.bayes_adaptive_values),
    ],
    "Files": [
        ApiEntry(
            "core.tables.Table", Table, members="column only labels numbers is_numeric", has_constructor=True
        ),
        ApiEntry("core.tables.write_csv", write_csv),
        ApiEntry("storage.log_reader.read_log", read_log),
        ApiEntry(DecisionLog.__name__, DecisionLog, fields="frame arms"),
    ],
    "Errors": [ApiEntry("InputError", rl.InputError)],
}
API_ENTRIES = [entry for entries in PUBLIC_API.values() for entry in entries]


@dataclass(frozen=True)
class Docstring:
    """A parsed Google-style docstring.

    Attributes:
        paragraphs: The text outside the sections, without doctests.
        sections: The dedented body of each section, by its heading, such as "Args".
    """

    paragraphs: list[str]
    sections: dict[str, str]

    def get_items(self, heading: str) -> dict[str, str]:
        """Return the `name: description` items of a section. An indented line continues its item."""
        items = re.findall(r"^\**([\w.]+)(?: \(.*?\))?:(.*(?:\n+ .*)*)", self.sections.get(heading, ""), re.M)
        return {name: join_lines(description) for name, description in items}


def parse_docstring(text: str | None) -> Docstring:
    """Split a dedented docstring into its paragraphs and sections."""
    section_pattern = re.compile(r"^(Args|Returns|Raises|Attributes|Examples?):\n((?:\n* .*)+)", re.M)
    sections = {heading: textwrap.dedent(body) for heading, body in section_pattern.findall(text or "")}
    paragraphs = (paragraph.strip("\n") for paragraph in section_pattern.sub("", text or "").split("\n\n"))
    return Docstring([each for each in paragraphs if each and not each.startswith(">>>")], sections)


def read_docstring(target: object) -> Docstring:
    return parse_docstring(inspect.getdoc(target))


def read_field_descriptions(cls: type) -> dict[str, str]:
    """Return the `Attributes:` items of a class and of its base classes."""
    docstrings = map(read_docstring, reversed(cls.__mro__))
    return {name: text for each in docstrings for name, text in each.get_items("Attributes").items()}


def list_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters of a function or constructor, without their annotations."""
    parameters = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]


def is_property(member: object) -> bool:
    return isinstance(member, property | cached_property)


def join_lines(text: str) -> str:
    return " ".join(text.split())


def render_table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def render_items(heading: str, descriptions: dict[str, str]) -> list[str]:
    """Return a table of names and descriptions as a list of one block, or no block if there are no names."""
    rows = [[f"`{name}`", description] for name, description in descriptions.items()]
    return [render_table([heading, "description"], rows)] if rows else []


def render_callable(name: str, function: Callable[..., object]) -> list[str]:
    """Return the Markdown blocks for the signature and the docstring of a function or constructor."""
    docstring, parameters = read_docstring(function), list_parameters(function)
    signature = str(inspect.Signature(parameters))
    # The repr of a default that is a function or a sentinel object can contain a memory address.
    signature = re.sub(r"<built-in function (\w+)>|<[^>]*>", lambda match: match[1] or "...", signature)
    descriptions = docstring.get_items("Args")
    blocks = [f"`{name}{signature}`", *docstring.paragraphs]
    blocks += render_items(
        "parameter", {each.name: descriptions[each.name] for each in parameters if each.name in descriptions}
    )
    if "Returns" in docstring.sections:
        blocks.append(f"**Returns:** {join_lines(docstring.sections['Returns'])}")
    return blocks + [f"**Raises `{error}`:** {text}" for error, text in docstring.get_items("Raises").items()]


def render_entry(entry: ApiEntry) -> list[str]:
    """Return the Markdown blocks for a function, or for a class with its attributes and methods."""
    callables = dict(entry.iter_callables())
    blocks = [f"### {entry.name}"]
    if entry.name in callables:
        blocks += render_callable(entry.name, callables.pop(entry.name))
    else:
        blocks += read_docstring(entry.target).paragraphs
    attributes = {name: read_field_descriptions(entry.target).get(name, "") for name in entry.fields.split()}
    for name in entry.members.split():
        if is_property(member := getattr(entry.target, name)):
            attributes[name] = join_lines(" ".join(read_docstring(member).paragraphs))
    blocks += render_items("attribute", attributes)
    for name, method in callables.items():
        blocks += [f"#### {name}", *render_callable(name.rpartition(".")[2], method)]
    return blocks


def render_api() -> str:
    blocks = []
    for title, entries in PUBLIC_API.items():
        blocks += [f"## {title}", *(block for entry in entries for block in render_entry(entry))]
    return "\n\n".join(blocks)


def render_settings_row(cls: type[Settings]) -> list[str]:
    defaults = ", ".join(
        f"`{setting.name}={format_value(setting.default)}`" for setting in cls.describe_settings()
    )
    return [f"`{cls.name}`", f"`{cls.__name__}`", join_lines(read_docstring(cls).paragraphs[0]), defaults]


def render_policies(family: Family) -> str:
    rows = [
        [*render_settings_row(cls), principle]
        for principle in Principle
        for cls in get_policy_classes(family).values()
        if cls.principle == principle
    ]
    return render_table(["spec", "class", "description", "settings and defaults", "principle"], rows)


def render_problems(family: Family) -> str:
    rows = map(render_settings_row, list_problems(family).values())
    return render_table(["spec", "class", "description", "settings and defaults"], rows)


REGION_RENDERERS = {
    "api": render_api,
    **{f"{family} policies": partial(render_policies, family) for family in Family},
    **{f"{family} problems": partial(render_problems, family) for family in Family},
}


def render_page(page: Path) -> str:
    """Return the text of `page` with each generated region brought up to date."""
    return re.sub(
        r"<!-- ([\w -]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{REGION_RENDERERS[match[1]]()}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in REFERENCE_PAGES:
        page.write_text(render_page(page), "utf-8")
