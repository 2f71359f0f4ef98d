import copy
import pickle

import pytest

from layerdeck.model.samples import open_sample


@pytest.fixture
def model():
    return open_sample("gpt-oss-120b")


@pytest.mark.parametrize("attribute", ["source", "path", "tensors", "nbytes", "brand_new"])
def test_attributes_can_be_neither_assigned_nor_deleted(model, attribute):
    with pytest.raises(AttributeError):
        setattr(model, attribute, "other")
    with pytest.raises(AttributeError):
        delattr(model, attribute)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_duplicate_is_equal_and_as_immutable(model, duplicate):
    twin = duplicate(model)
    assert (twin, hash(twin), twin.layers) == (model, hash(model), model.layers)
    assert twin.layers is twin.layers
    with pytest.raises(AttributeError):
        twin.path = "other"


def test_renamed_changes_only_what_it_is_given(model):
    source, path = model.source, model.path
    moved, published = model.renamed(path=""), model.renamed(source="hf:o/r")
    assert (moved.source, moved.path) == (source, "")
    assert (published.source, published.path) == ("hf:o/r", path)
    assert (model.source, model.path) == (source, path)
    assert len({model, moved, published, model.renamed()}) == 3
    assert (moved.fingerprint, moved.tensors) == (model.fingerprint, model.tensors)


def test_the_quant_follows_a_new_name(model):
    assert model.quant != "Q2_K"
    assert model.renamed(name="other-Q2_K").quant == "Q2_K"
