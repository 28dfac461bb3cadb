"""docs/api.md against the code: what it names exists, and it names all that a user can meet."""

import inspect
import re
from pkgutil import resolve_name

import pytest

import normscope
from harness import ROOT

PAGE = (ROOT / "docs" / "api.md").read_text()
CONFIG_NAMES = "What the configs name"
# The class whose members a section's tables list, by the first name in its heading.
SUBJECTS = {
    "context": "normscope.measuring.context.Context",
    "normscope.backbones.base.Backbone": "normscope.backbones.base.Backbone",
    "DataSource": "normscope.DataSource",
    "load": "normscope.inference.trained.TrainedModel",
    "normscope.serving.predictor.Predictor": "normscope.serving.predictor.Predictor",
    "similarity": "normscope.review.similarity.Similarity",
    "watch": "normscope.watching.watcher.Watcher",
    "train": "normscope.train",
    "repair": "normscope.notebook.repairing.RepairedModel",
    "read": "normscope.review.results.Results",
}


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def sections(page):
    """By heading, the rows of its tables, each with the title of the table's first column."""
    found = {}
    for section in re.split(r"^#+ ", page, flags=re.MULTILINE)[1:]:
        heading, _, body = section.partition("\n")
        found[heading] = []
        for table in re.findall(r"(?:^\|.*\n)+", body, re.MULTILINE):
            titles, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
            found[heading] += [(titles[0], cells) for cells in rows]
    return found


def name_in(span):
    return re.match(r"(?:with )?([\w.]*)", span)[1]


def exported(name):
    """A name without a module is the package's own, or one of the interface's protocols."""
    if name.startswith(("normscope.", "keras.")):
        return resolve_name(name)
    module = "normscope" if name.split(".")[0] in normscope.__all__ else "normscope.interface"
    return resolve_name(f"{module}:{name}")


def member(kind, name):
    """None for an attribute that only an instance has."""
    if hasattr(kind, name):
        return getattr(kind, name)
    assigned = re.findall(r"\bself\.(\w+)(?=[:,]| =)", inspect.getsource(kind))
    known = [*inspect.get_annotations(kind), *getattr(kind, "model_fields", ()), *assigned]
    assert name in known, f"{kind.__name__} has no {name}"
    return None


def check_arguments(span, function):
    """The arguments that the page shows are the function's own, in order and with its defaults."""
    shown = re.search(r"\(.*\)", span)
    if not shown or not callable(function):
        return
    scope = {}
    exec(f"def shown{shown[0]}: ...", scope)
    actual = inspect.signature(function).parameters
    wanted = inspect.signature(scope["shown"]).parameters
    assert [name for name in actual if name in wanted] == list(wanted), span
    for name, parameter in wanted.items():
        assert parameter.kind == actual[name].kind, span
        assert parameter.default in (parameter.empty, actual[name].default), span


def checked_row(subject, title, cells):
    """Yields the full name of each thing that the row describes, once it is found in the code."""
    for span in spans(cells[0]):
        name = name_in(span)
        if title == "Argument":
            assert name in inspect.signature(subject).parameters, span
        elif name == "backbone":  # An instance, which is called.
            check_arguments(span, subject.call)
        elif title in ("Member", "Method"):
            check_arguments(span, member(subject, name))
            yield f"{subject.__name__}.{name}"
        else:
            check_arguments(span, thing := exported(name))
            yield name
            if title in ("Class", "Protocol"):
                yield from checked_members(thing, cells[1])


def checked_members(kind, text):
    for span in spans(text):
        if "(" in span:
            check_arguments(span, member(kind, name_in(span)))
        yield f"{kind.__name__}.{name_in(span)}"


def checked_names(page):
    """All that the page describes. It raises an error at the first name that the code lacks."""
    names = set(re.findall(r"`(normscope(?:\.\w+)+)", page.partition("## Compatibility")[0]))
    for heading, rows in sections(page).items():
        subject = None
        for span in spans(heading):
            check_arguments(span, exported(name_in(span)))
            subject = resolve_name(SUBJECTS[name_in(span)])
            names.add(name_in(span))
        for title, cells in rows:
            if heading == CONFIG_NAMES:
                (package,) = spans(cells[0])
                names |= {f"normscope.{package}.{name}" for name in spans(cells[1])}
            else:
                names |= set(checked_row(subject, title, cells))
    for name in names:
        if name.startswith("normscope."):
            resolve_name(name)
    return names


@pytest.fixture(scope="module")
def described():
    return checked_names(PAGE)


def test_the_page_has_all_that_is_exported(described):
    assert set(normscope.__all__) - {"UserError"} - described == set()
    assert "UserError" in spans(PAGE)


@pytest.mark.parametrize(
    "name",
    [
        *("DataSource", "Split", "Stream", "Scorer", "normscope.backbones.base.Backbone"),
        *(SUBJECTS[function] for function in ("context", "load", "read")),
    ],
)
def test_the_page_has_every_public_member(name, described):
    kind = exported(name)
    own = {*vars(kind), *inspect.get_annotations(kind)} - {"build", "call"}  # Those are Keras'.
    assert {f"{kind.__name__}.{name}" for name in own if name[0] != "_"} - described == set()


def test_the_page_has_every_name_in_conf(described):
    texts = [path.read_text() for path in (ROOT / "conf").rglob("*.yaml")]
    named = {name for text in texts for name in re.findall(r"normscope(?:\.\w+)+", text)}
    assert len(named) > 100
    assert named - described == set()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("`muon.Muon`", "`muon.Moon`"),
        ("`export(path)`", "`save(path)`"),
        ("`shuffled(generator)`", "`shuffled(seed)`"),
        ("top=5", "top=3"),
        ("`with scope(name)`", "`with prefix(name)`"),
        ("`normscope.data.accounting`", "`normscope.data.account`"),
    ],
)
@pytest.mark.usefixtures("described")  # The page as it is must pass.
def test_a_wrong_name_argument_or_default_on_the_page_is_noticed(right, wrong):
    assert right in PAGE
    with pytest.raises((AssertionError, AttributeError)):
        checked_names(PAGE.replace(right, wrong))
