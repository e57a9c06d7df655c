"""The order in which parallel workers take the tests."""

import pytest

# The share of the run within which the slow tests all begin.
SLOW_TESTS_BEGIN_WITHIN = 0.6


def shares_a_fixture_with_its_module(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return "java" in item.fixturenames or any(
        overrides[-1].scope == "module" for overrides in definitions
    )


def is_slow(item):
    return item.get_closest_marker("private_broker") is not None or item.path.stem == "test_demo"


def arrange_for_workers(items):
    """A module's own servers start in one worker. Slow tests begin early, but not all at once."""
    for item in filter(shares_a_fixture_with_its_module, items):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
    slow = [item for item in items if is_slow(item)]
    quick = [item for item in items if not is_slow(item)]
    places = {item: SLOW_TESTS_BEGIN_WITHIN * i / len(slow) for i, item in enumerate(slow)}
    places |= {item: i / len(quick) for i, item in enumerate(quick)}
    items.sort(key=places.get)
