"""The order of hooks, on a plain class that stands where RLlib's would."""

import copy

import pytest

from rlshim._hooks import Order, hook, hooked, is_hooked, provide, rllibs_method, unhook


class Stock:
    __module__ = "ray.stock"

    def run(self, trail):
        return [*trail, "stock"]


Stock.run.__module__ = "ray.stock"


class Own(Stock):
    def run(self, trail):
        return super().run([*trail, "override"])


def noting(word):
    def note(target, proceed, trail):
        return proceed([*trail, word])

    return note


def stand_in(target, proceed, trail):
    return [*trail, "stand-in"]


def test_hooks_stack_by_their_order_and_then_as_they_were_added():
    target = Stock()
    for word, order in [
        ("first correction", Order.CORRECTION),
        ("old api", Order.OLD_API),
        ("second correction", Order.CORRECTION),
        ("guard", Order.GUARD),
    ]:
        hook(target, "run", noting(word), order)
    assert target.run([]) == ["old api", "guard", "first correction", "second correction", "stock"]
    assert Stock().run([]) == rllibs_method(target, "run")([]) == ["stock"]


def test_an_override_runs_inside_the_hooks_and_its_super_reaches_the_stand_in():
    target = Own()
    hook(target, "run", stand_in, Order.STAND_IN)
    hook(target, "run", noting("guard"), Order.GUARD)
    assert target.run([]) == ["guard", "override", "stand-in"]
    assert type(target) is Own


def test_the_object_gets_its_class_back_after_an_error():
    target = Own()
    hook(target, "run", stand_in, Order.STAND_IN)
    with pytest.raises(TypeError):
        target.run(None)
    assert type(target) is Own


def test_a_function_that_is_added_again_runs_once():
    target, note = Stock(), noting("once")
    for _ in range(2):
        hook(target, "run", note, Order.GUARD)
    assert target.run([]) == ["once", "stock"]


def test_the_last_hook_to_go_leaves_the_object_as_it_was():
    target, note = Stock(), noting("lasting")
    target.run = assigned = lambda trail: [*trail, "assigned"]
    hook(target, "run", note, Order.GUARD)
    with hooked(target, "run", noting("brief"), Order.CORRECTION):
        assert target.run([]) == ["lasting", "brief", "assigned"]
    unhook(target, "run", note)
    assert not is_hooked(target, "run") and target.run is assigned


def test_a_copy_has_hooks_that_act_on_the_copy():
    target = Stock()
    hook(target, "run", lambda own, proceed, trail: own, Order.GUARD)
    twin = copy.deepcopy(target)
    assert twin.run([]) is twin


def test_a_method_that_the_class_lacks_can_be_provided():
    target = Stock()
    provide(target, "extra", lambda value: value + 1)
    assert target.extra(1) == 2
