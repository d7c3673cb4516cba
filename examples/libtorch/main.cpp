/// example SRC DST FORMAT: loads a linear layer from 4 inputs to 6 outputs, doubles its weight, and saves it.
#include <iostream>

#include <reshard/torch.hpp>

namespace {

struct Linear : torch::nn::Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros({6, 4}, torch::kBFloat16));
  torch::Tensor bias = register_parameter("bias", torch::zeros({6}));
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  try {
    const reshard::Reader reader(argv[1]);
    Linear layer;
    reshard::load_module(layer, reader);
    std::cout << reshard::read_tensor(reader, "weight", {2, 1}, {3, 2}).sum().item<float>() << '\n';

    const torch::NoGradGuard no_grad;
    layer.weight.mul_(2);
    reshard::NamedTensors tensors = reshard::tensors_of(layer);
    tensors.insert("transposed", layer.weight.t());
    reshard::save_tensors(tensors, argv[2], {{"to", argv[3]}});
  } catch (const reshard::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
