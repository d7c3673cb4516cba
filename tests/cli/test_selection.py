import pytest
import torch
from program import convert, refusal


@pytest.fixture
def source(tmp_path):
    embedding = torch.randn(4, 2)
    model = {
        "module.embed": embedding,
        "module.a.0.w": torch.ones(2),
        "module.a.1.w": torch.zeros(2),
        "module.head": embedding,
    }
    torch.save(model, tmp_path / "in.pt")
    return tmp_path / "in.pt"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--include", "*.0.*", "--include", "*.head"], ["module.a.0.w", "module.head"]),
        (["--exclude", "*.a.*", "--rename", "module.="], ["embed", "head"]),
        (
            ["--include", "*.w", "--rename", "module.a.*.*=layer*_*", "--rename", "_w=.weight"],
            ["layer0.weight", "layer1.weight"],
        ),
    ],
)
def test_names_are_chosen_and_then_changed_in_turn(source, options, names, tmp_path):
    assert list(torch.load(convert(source, tmp_path / "out", "--to", "torch", *options) / "model.pt")) == names


def test_a_tied_weight_stays_tied_under_new_names(source, tmp_path):
    model = torch.load(convert(source, tmp_path / "out", "--to", "torch", "--rename", "module.=") / "model.pt")
    assert model["embed"].data_ptr() == model["head"].data_ptr()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--include", "*.w", "--include", "*.bias"], "'*.bias' matches none"),
        (["--exclude", "embed"], "'embed' matches none"),
        (["--rename", "model.="], "'model.=' matches none"),
        (["--rename", "module"], "FROM=TO"),
        (["--rename", ".1.=.0."], "gives both"),
        (["--exclude", "*"], "leaves no tensor"),
    ],
)
def test_a_pattern_that_cannot_be_meant_is_refused(source, options, expected, tmp_path):
    assert expected in refusal(source, tmp_path / "out", *options, status=2)
