import subprocess
import sys

from program import ROOT


def test_the_layer_check_refuses_an_include_that_points_the_wrong_way(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("reshard_layer(model)\nreshard_layer(plan USES model PRIVATE fmt)\n")
    for layer, other in [("model", "plan"), ("plan", "model")]:
        (tmp_path / layer).mkdir()
        (tmp_path / layer / "a.hpp").write_text(f'#include "{other}/a.hpp"\n')
    result = subprocess.run(
        [sys.executable, ROOT / "scripts/check_layers.py", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr == f"{tmp_path}/model/a.hpp: the layer model may not include plan/a.hpp\n"
