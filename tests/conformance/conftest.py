"""Behaviour that both frontends have. A test that takes `kit` runs once in each framework."""

import pytest

from tests.support.kits import KITS


@pytest.fixture(params=KITS, ids=repr)
def kit(request):
    return request.param


# Where one frontend still falls short of the other. Delete a line once its tests pass.
SHORTFALLS = (
    "test_a_choice_that_depends_on_a_size_is_guarded[paddle-<lambda>-4-2",
    "test_a_branch_on_size_one_is_kept_only_if_it_matters[paddle",
    "test_an_intercepted_function_may_draw_random_numbers[torch",
    "test_a_method_counts_as_its_function[torch",
    "test_a_layer_inside_a_built_in_one[paddle",
    "test_the_shape_of_a_function_that_cannot_be_traced[paddle",
    "test_an_attribute_set_on_an_intercepted_layer_is_refused[paddle",
    "test_it_traces_to_the_same_graph[paddle",
    "test_without_inputs_nothing_is_known[paddle",
    "test_set_grad_enabled_without_a_block[torch",
    "test_a_write_to_what_one_arm_passes_through_is_refused[torch",
    "test_a_cache_outside_the_model_still_works[paddle",
    "test_a_function_of_layers_and_tensors[paddle",
    "test_the_canonical_graph_is_of_the_mode_that_was_traced[torch",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(SHORTFALLS):
            item.add_marker(pytest.mark.xfail(reason="the other frontend does this"))
