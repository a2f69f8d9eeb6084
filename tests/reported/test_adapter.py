"""Melting Pot's adapter on Ray 1.11.0 and 1.12.0, whose Python and Ray no real substrate fits."""

from tests.integration.test_reported_faults import (  # noqa: F401
    pytestmark,
    test_melting_pots_adapter_is_cured_by_the_import,
)
