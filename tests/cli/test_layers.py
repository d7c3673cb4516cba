import subprocess
import sys

import pytest
from program import ROOT

LAYERS = """
reshard_layer(model)
reshard_layer(family USES model PRIVATE fmt)
reshard_layer(formats USES family)
reshard_layer(pipeline USES formats)
"""


def faults_with(path, text, sources):
    files = {"CMakeLists.txt": LAYERS, "family/data/qwen2.json": '{"class": "Qwen2ForCausalLM"}', path: text}
    for name, content in files.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_text(content)
    result = subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", sources], capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


@pytest.mark.parametrize(
    ("text", "allowed_in", "refused_in", "said"),
    [
        ('#include "family/a.hpp"', "formats/a.cpp", "model/a.hpp", "the layer model may not include family/a.hpp"),
        ('#include "formats/hf/a.hpp"', "formats/hf/a.cpp", "formats/smp/a.cpp", "only its own format"),
        ('#include "formats/hf/a.hpp"', "formats/table.cpp", "pipeline/a.cpp", "only its own format"),
        ('#include "formats/hf/a.hpp"', "formats/hf/a.cpp", "formats/shared/dcp/a.cpp", "only its own format"),
        ('#include "formats/shared/dcp/a.hpp"', "formats/smp/a.cpp", "pipeline/a.cpp", "only formats may include"),
        ('config.get("model_type")', "family/a.cpp", "formats/hf/a.cpp", 'may know of "model_type"'),
        ('name == "qwen2"', "family/a.cpp", "pipeline/a.cpp", 'may know of "qwen2"'),
        ('checkpoint.native.get("args")', "formats/hf/a.cpp", "family/a.cpp", "only formats may look inside native"),
    ],
)
def test_the_layer_check_keeps_each_kind_of_knowledge_in_its_place(text, allowed_in, refused_in, said, tmp_path):
    assert faults_with(allowed_in, text, tmp_path) == ""
    (line,) = faults_with(refused_in, text, tmp_path).splitlines()
    assert line.startswith(f"{tmp_path / refused_in}: ") and said in line
