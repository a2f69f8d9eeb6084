"""Imports, holds on RLlib, exported names and generated files. import-linter holds the layers."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import graphlib
import pytest

import rlshim
from rlshim._releases.member_table import SECTIONS

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "rlshim"
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def layer_of(module):
    return module.split(".")[1]


def nodes_outside(*layers):
    for module, path in SOURCES.items():
        if layer_of(module) not in layers:
            yield from ((module, node) for node in ast.walk(ast.parse(path.read_text())))


def imports_of(module):
    """Of rlshim's own modules, those inside functions included."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                child = f"{node.module}.{alias.name}"
                yield from {child if child in SOURCES else node.module} & SOURCES.keys()
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & SOURCES.keys()


def test_the_public_names_are_at_the_top_and_all_else_is_private():
    assert {x for x in map(layer_of, SOURCES) if not x.startswith("_")} == {
        "errors",
        "nn",
        "old",
        "spaces",
    }
    shown = ast.parse((PACKAGE / "__init__.pyi").read_text()).body
    homes = {x.names[0].name: x.module for x in shown if isinstance(x, ast.ImportFrom)}
    assert homes == {
        name: f"rlshim.{rlshim._HOMES.get(name, '')}".rstrip(".") for name in rlshim.__all__
    }


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imports_of(module)) for module in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_the_old_api_enters_in_one_place():
    users = {layer_of(m) for m in SOURCES if any("_old_api" in x for x in imports_of(m))}
    assert users == {"_old_api", "_config", "old"}


def test_no_import_hides_from_the_layers():
    """Only the tables of public and of stored names, which lie on top, import rlshim by text."""
    by_text = re.compile(r"import_module\(f?.(rlshim|\{__package__)|imported\(f?.rlshim")
    found = {module for module, path in SOURCES.items() if by_text.search(path.read_text())}
    assert found == {
        "rlshim._stored",
        "rlshim._legacy",
        "rlshim._stacks.choice",  # which loads its own package's parts
    }


# Private names of Python's, torch's, pytest's and PettingZoo's.
OTHER_LIBRARIES = """
    _invoke_excepthook _asdict _fields _replace _getframe _current_frames _Unpickler _frombuffer _reconstruct
    _arg2fixturedefs _calls _cumulative_rewards _modules _parameters _buffers _l0
    _load_from_state_dict _load_from_bytes _rebuild_parameter _rebuild_tensor_v2
    _register_state_dict_hook _register_load_state_dict_pre_hook
""".split()
# Texts that are rlshim's own names, parts of keys, or an argument that Tune has dropped.
NO_MEMBERS = """
    _containers _flips _hist_data _old _rlshim_agents _rlshim_reading_ids _WithMeanStdFilter
    _make_gym_env _mean _max_ _experiment_checkpoint_dir
""".split()
# These name settings and the contents of stored files. The audit and the fixtures hold those.
DATA = {f"rlshim._releases.{x}" for x in ("settings", "checkpoints", "past_names", "member_table")}
PRIVATE = re.compile(r"_[A-Za-z]\w*")


def names_defined_in(tree):
    """Methods, class attributes, and what is assigned to `self`. An annotation alone defines none."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in (x for each in targets for x in ast.walk(each)):
                if isinstance(target, ast.Name):
                    yield target.id
                elif isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                    yield target.attr


def private_names_used_in(tree):
    """Attributes, and whole texts. A text that is joined to another, or tested as a part, is none."""
    parts = set()
    for node in ast.walk(tree):
        is_affix = getattr(getattr(node, "func", None), "attr", "") in ("endswith", "replace")
        if isinstance(node, ast.JoinedStr) or is_affix:
            parts.update(id(x) for x in ast.walk(node) if isinstance(x, ast.Constant))
        elif isinstance(node, ast.Attribute) and PRIVATE.fullmatch(node.attr):
            yield node.attr
        elif isinstance(node, ast.Constant) and id(node) not in parts:
            if isinstance(node.value, str) and PRIVATE.fullmatch(node.value):
                yield node.value


def undeclared_names(trees):
    """`_stacks` works on RLlib's objects, so there a name is its own only in the file that has it."""
    rows = [(member, row) for section in SECTIONS for member, row in section.rows.items()]
    known = {member.partition(".")[2] for member, _ in rows} | {*OTHER_LIBRARIES, *NO_MEMBERS}
    known |= {name for _, row in rows if isinstance(row, dict) for name in row.values()}
    defined = {module: set(names_defined_in(tree)) for module, tree in trees.items()}
    anywhere = set().union(*(x for m, x in defined.items() if layer_of(m) != "_stacks"))
    for module, tree in trees.items():
        own = defined[module] if layer_of(module) == "_stacks" else anywhere
        inherited = {
            node.attr
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "super()"
        }
        if layer_of(module) == "_stacks":
            own = own - inherited
        yield from (f"{module}: {x}" for x in set(private_names_used_in(tree)) - known - own)


def test_each_private_name_of_rllibs_is_in_the_table_of_members():
    trees = {m: ast.parse(path.read_text()) for m, path in SOURCES.items() if m not in DATA}
    assert sorted(undeclared_names(trees)) == [], "add each to rlshim/_releases/member_table.py"


@pytest.mark.parametrize(
    "line",
    [
        "runner._unheard_of",
        "getattr(runner, '_unheard_of', None)",
        "def _unheard_of(self): super()._unheard_of()",
    ],
)
def test_a_new_private_name_is_found(line):
    trees = {"rlshim._stacks.new.runner": ast.parse(line)}
    assert list(undeclared_names(trees)) == ["rlshim._stacks.new.runner: _unheard_of"]


def test_no_member_that_only_some_releases_have_is_probed_for():
    """`has()` asks the table. A probe would take a renamed member for one that this release lacks."""
    rows = [(member, row) for section in SECTIONS for member, row in section.rows.items()]
    partial = {member.partition(".")[2] for member, row in rows if row != "-"}
    probed = {
        (module, node.args[1].value)
        for module, node in nodes_outside("_cli")
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("hasattr", "getattr")
        if len(node.args) == (2 if node.func.id == "hasattr" else 3)
        if isinstance(node.args[1], ast.Constant) and node.args[1].value in partial
    }
    # These tell one kind of object from another, or a built one from one that is being built.
    common = {"agents", "step", "config", "model_config", "local_worker", "policy_config"}
    assert {(module, name) for module, name in probed if name not in common} == {
        ("rlshim._stacks.new.learner_thread", "_buffer"),
        ("rlshim._stacks.old.runner", "_env_runner_obj"),
    }


def test_only_hooks_and_the_import_alone_change_the_class_of_a_live_object():
    changing = re.compile(r'\.__class__ = |\["__class__"\]|MethodType')
    found = {module for module, path in SOURCES.items() if changing.search(path.read_text())}
    assert found == {"rlshim._hooks", "rlshim._env.autowrap.interception"}


def test_no_loop_over_nothing_stands_for_an_if():
    loops = [
        f"{module}:{node.iter.lineno}"
        for module, node in nodes_outside()
        if isinstance(node, (ast.For, ast.comprehension)) and isinstance(node.iter, ast.IfExp)
        if {ast.unparse(node.iter.body), ast.unparse(node.iter.orelse)} & {"()", "[]", "{}"}
    ]
    assert loops == []


def test_only_autowrap_reads_call_frames():
    reading = re.compile(r"_getframe|_current_frames|f_locals|f_globals|inspect\.stack")
    found = {
        m.rpartition(".")[0] for m, path in SOURCES.items() if reading.search(path.read_text())
    }
    assert found == {"rlshim._env.autowrap"}


def test_only_stacks_knows_one_stack_from_the_other():
    """The release table has data by stack, and the tooling shows the two names to users."""
    naming = {
        module
        for module, node in nodes_outside("_stacks", "_releases", "_cli")
        if isinstance(node, ast.Constant) and node.value in ("old", "new")
    }
    assert naming == {"rlshim._config.sections"}  # the type of `api_stack`'s argument
    roundabout = re.compile(
        r"STACK_NAMES\[|\*STACKS|\bin STACKS\b(?!\[)|has_policies|stack(\.name)? [=!]= [A-Z]"
    )
    for module, path in SOURCES.items():
        assert layer_of(module) in ("_stacks", "_releases") or not roundabout.search(
            path.read_text()
        ), module
    for module in SOURCES:
        inner = [name for name in imports_of(module) if re.match(r"rlshim._stacks.(old|new)", name)]
        assert layer_of(module) in ("_stacks", "_legacy") or not inner, module
        if re.match(r"rlshim._stacks.(old|new)", module):
            assert {name.split(".")[2] for name in inner} <= {module.split(".")[2]}, module


def test_only_the_release_table_compares_versions_and_nothing_tries_imports():
    for module, path in SOURCES.items():
        text = path.read_text()
        if (
            module != "rlshim._releases.member_lookup"
        ):  # which turns the failure into an error of ours
            assert not re.search(r"except \(?(ImportError|ModuleNotFoundError)", text), path
        if layer_of(module) != "_releases":
            assert not re.search(r"[<>]=? *(\(\d+, \d+\)|Version\(\")|Span\(\"", text), path


@pytest.mark.parametrize(
    "call", ["get_close_matches", "inspect.signature(", "def __getattr__(self"]
)
def test_each_helper_exists_once(call):
    allowed = {
        "_codecs.backports",  # it asks gymnasium's constructor, not a user's
        "_policies.mapping",  # it forwards nothing, and only raises
    }
    users = {m.partition(".")[2] for m, path in SOURCES.items() if call in path.read_text()}
    assert [layer_of(f".{module}") for module in users - allowed] == ["_helpers"]


def test_importing_loads_nothing_heavy():
    """Ray is absent here, so a stand-in finder reports any attempt."""
    code = """if True:
        import sys
        class Watch:
            def find_spec(self, name, *rest):
                assert name.split(".")[0] not in ("ray", "gym", "gymnasium", "numpy", "torch"), name
        sys.meta_path.insert(0, Watch())
        import rlshim
        print(sorted(name for name in sys.modules if name.startswith("rlshim")))
        import rlshim._cli.command, rlshim._cli.tox_plugin, rlshim._cli.pytest_plugin
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("['rlshim', 'rlshim._stored']\n", 0)


def test_the_version():
    assert f'version = "{rlshim.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["PAGES"]
    stale = [page for page, render in pages.items() if (ROOT / page).read_text() != render()]
    assert stale == [], "run: tox -e reference"


def test_each_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
