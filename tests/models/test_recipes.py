import pytest

from unfoldr.errors import UnfoldrError
from unfoldr.models.recipes import BUILT_IN, parse_recipe, read_recipe

TEXT = 'base = "kspace-residual"\n\n[model]\nwidth = 12\n\n[train]\nsteps = 7\n'


@pytest.mark.parametrize("name", sorted(path.stem for path in BUILT_IN.glob("*.toml")))
def test_each_built_in_recipe_survives_being_stored(name):
    recipe = read_recipe(name)
    assert parse_recipe(recipe.model_dump(mode="json")).model_dump() == recipe.model_dump()


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")])
def test_overrides_go_over_the_file_and_the_file_over_its_base(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    recipe = read_recipe(tmp_path / "mine.toml", {"train.steps": 9})
    assert (recipe.train.steps, recipe.model.width, recipe.model.scheme) == (9, 12, "residual")
    assert recipe.train.optimiser == read_recipe("IMAGE-ITERATIVE").train.optimiser == "muon"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[train", "not TOML"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (b"", "family is None"),
        (b'base = "unet"', "'unet' is not built in"),
        (TEXT.replace("steps", "step").encode(), "train.step: there is no such field"),
        (TEXT.replace("steps = 7", "rate = nan").encode(), "train.rate"),
        (b'family = "mri"\nmodel = 3', "model"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_name_and_cause(tmp_path, content, cause):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(UnfoldrError, match=cause) as caught:
        read_recipe(tmp_path / "mine.toml")
    assert "mine.toml" in str(caught.value)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UnfoldrError, match="kspace-bootstrap"):
        read_recipe("kspace-boot")
