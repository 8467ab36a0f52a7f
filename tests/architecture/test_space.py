from dataclasses import replace
from random import Random

import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import count_macs, count_params
from edgenas.architecture.mutations import FOUR_MUTATIONS
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.architecture.starting_points import fill_budget, scale_families
from edgenas.errors import InputError
from edgenas.specs import ImageSpec
from tests.samples import DESCRIPTIONS


def make_space(name, kind, sizes=()):
    return BlockSpace(space_settings(name, DESCRIPTIONS[kind].input.kind), DESCRIPTIONS[kind], sizes)


@pytest.mark.parametrize(
    ("name", "kind", "sizes"),
    [
        *(("auto", kind, ()) for kind in DESCRIPTIONS),
        ("auto", "colour", (8, 12, 18)),
        ("paper", "colour", ()),
        ("paper", "table", ()),
        ("hivenas", "sensor", ()),
        ("hivenas-residual", "colour", ()),
    ],
)
def test_every_operation_stays_in_the_space_and_within_reach_of_a_controller(name, kind, sizes):
    space, rng = make_space(name, kind, sizes), Random(0)
    for _ in range(60):
        first, second = space.sample(rng), space.sample(rng)
        for architecture in (first, space.mutate(first, rng), space.crossover(first, second, rng)):
            tokens = space.encode(architecture)
            assert (
                architecture in space
                and space.decode(tokens) == architecture
                and len(tokens) <= space.max_tokens
            )
            assert not space.token_weights(tokens).any()
            assert space.features(architecture).shape == space.features(second).shape


def test_default_widths_are_multiples_of_eight():
    assert all(block.options.get("c", 8) % 8 == 0 for block in make_space("auto", "colour").blocks)


def test_the_four_mutations_alter_swap_add_and_remove():
    space, rng = make_space("auto", "colour"), Random(0)
    _, start = space.split(scale_families(space, lambda architecture: True)[0])
    growth = []
    for mutation in FOUR_MUTATIONS:
        bodies = [list(start) for _ in range(20)]
        for body in bodies:
            mutation(space, [], body, rng)
        growth.append({len(body) - len(start) for body in bodies if body != start})
    assert growth == [{0}, {0}, {1}, {-1}]


def test_a_hivenas_neighbour_differs_in_one_of_five_places():
    space, rng = make_space("hivenas", "colour"), Random(0)
    architecture = space.sample(rng)
    for _ in range(20):
        neighbor = space.mutate(architecture, rng)
        assert sum(a != b for a, b in zip(architecture.blocks[1:], neighbor.blocks[1:], strict=True)) == 1
        assert len(neighbor.blocks) == 1 + 5


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_starting_points_use_the_budget(kind):
    space = make_space("auto", kind)
    found = scale_families(
        space, lambda architecture: count_params(architecture.lower(space.model_spec)) <= 20_000
    )
    sizes = [count_params(architecture.lower(space.model_spec)) for architecture in found]
    assert len(found) >= 4 and 12_000 < sizes[0] <= max(sizes) <= 20_000


def test_filling_steps_over_a_width_that_the_runtime_is_slow_at():
    space = make_space("auto", "colour")

    def fits(architecture):
        widths = [block.options["c"] for block in architecture.blocks[:-1]]
        return 24 not in widths and sum(widths) <= 80

    assert (
        fill_budget(Architecture.parse("conv(16) conv(32) gap"), space, fits).text == "conv(32) conv(48) gap"
    )


def test_a_starting_point_gives_up_resolution_before_it_starves():
    photos = replace(DESCRIPTIONS["colour"], input=ImageSpec(128, 128, 3, (0,) * 3, (1,) * 3, (128, 128)))
    space = BlockSpace(space_settings("auto", "image"), photos, (32, 64, 128))
    for macs, size in ((1e6, 32), (1e9, 128)):
        first = scale_families(
            space, lambda architecture, macs=macs: count_macs(architecture.lower(photos)) <= macs
        )[0]
        assert first.blocks[0].text == f"input({size})"


def test_a_file_narrows_the_space(tmp_path):
    (tmp_path / "s.toml").write_text('operators = ["sep", "pool"]\nwidths = [16, 32]\nmax-depth = 3\n')
    space, rng = make_space(str(tmp_path / "s.toml"), "colour"), Random(0)
    architectures = [space.sample(rng) for _ in range(50)]
    assert {space.with_default_activation(block).text for d in architectures for block in d.blocks} == {
        "sep(16)",
        "sep(32)",
        "pool",
    }
    assert max(len(architecture.blocks) for architecture in architectures) == 3


@pytest.mark.parametrize(
    ("space", "kind", "message"),
    [
        ("papr", "grey", "Did you mean 'paper'"),
        ({"width": [8]}, "grey", "Did you mean 'widths'"),
        ({"widths": [0]}, "grey", "positive whole number"),
        ({"min_depth": 9, "max_depth": 3}, "grey", "min_depth"),
        ({"operators": ["conv"]}, "table", "No block"),
        ("hivenas", "table", "image or a series"),
    ],
)
def test_a_bad_space_names_its_fault(space, kind, message):
    with pytest.raises(InputError, match=message):
        make_space(space, kind)
