"""How the engines' plugins start, with packages that only look like the engines."""

import importlib
import logging

import pytest

import tutti
from tutti import engines
from tutti.engines import _hooks

ENTRIES = {"vllm": (engines.enter_vllm, tutti.Error), "sglang": (engines.enter_sglang, SystemExit)}


@pytest.fixture(params=[_hooks.VLLM, _hooks.SGLANG], ids=lambda engine: engine.package)
def engine(request, tmp_path, monkeypatch):
    """A release that has none of the hooks."""
    package = request.param.package
    (tmp_path / package).mkdir()
    (tmp_path / package / "__init__.py").write_text("raise AssertionError('the engine was imported')")
    (tmp_path / f"{package}-9.9.dist-info").mkdir()
    (tmp_path / f"{package}-9.9.dist-info" / "METADATA").write_text(f"Name: {package}\nVersion: 9.9\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    return request.param


@pytest.mark.parametrize("value", [None, "", "0", "False", " off\r", '"no"'])
def test_a_plugin_does_nothing_unless_it_is_enabled(engine, value, monkeypatch):
    monkeypatch.delenv("TUTTI_ENABLE", raising=False)
    if value is not None:
        monkeypatch.setenv("TUTTI_ENABLE", value)
    assert ENTRIES[engine.package][0]() is None


@pytest.mark.parametrize("value", ["1", "1\r", " TRUE ", "'yes'", '"1",', "on;", "\ufeff1"])
def test_an_unknown_release_ends_start_up(engine, value, monkeypatch):
    monkeypatch.setenv("TUTTI_ENABLE", value)
    enter, error = ENTRIES[engine.package]
    with pytest.raises(error, match=f"{engine.name} 9.9 has no {engine.package}.*known to work .* {engine.versions}"):
        enter()


def test_a_malformed_switch_ends_start_up(engine, monkeypatch):
    monkeypatch.setenv("TUTTI_ENABLE", "vllm")
    enter, error = ENTRIES[engine.package]
    with pytest.raises(error, match='TUTTI_ENABLE is "vllm"; expected 0 or 1'):
        enter()


@pytest.mark.parametrize(
    ("source", "is_missing"),
    [
        ("class Group:\n def reduce(self, x, dim): ...", False),
        ("class Group:\n def reduce(self, x, *, dim, later=1): ...", False),
        ("class Group:\n def reduce(self, dim, x): ...", True),
        ("class Group:\n def reduce(self, x): ...", True),
        ("def reduce(self, x, dim): ...", True),
    ],
)
def test_a_hook_needs_its_parameters_in_order(source, is_missing):
    engine = _hooks.Engine("Engine", "engine", "1", {"groups": ("Group.reduce self x dim",)})
    missing = list(_hooks.missing_hooks(engine, lambda _: source.encode()))
    assert missing == ["engine.groups.Group.reduce(self, x, dim)"] * is_missing


@pytest.mark.parametrize(
    ("name", "listed", "warns"),
    [
        ("VLLM_PLUGINS", "lora", True),
        ("VLLM_PLUGINS", "", True),
        ("VLLM_PLUGINS", "lora,tutti", False),
        ("SGLANG_PLUGINS", "other", True),
        ("SGLANG_PLUGINS", "", False),
    ],
)
def test_a_list_that_leaves_the_plugin_out_is_named(name, listed, warns, monkeypatch, caplog):
    monkeypatch.setenv("TUTTI_ENABLE", "1")
    monkeypatch.setenv(name, listed)
    with caplog.at_level(logging.WARNING, "tutti"):
        engines.warn_if_left_out()
    assert (f"no effect, since {name}" in caplog.text) == warns
