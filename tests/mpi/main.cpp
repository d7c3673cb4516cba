#include <gtest/gtest.h>

#include "comm/launch.hpp"
#include "mpi/world.hpp"

namespace {
reshard::Group* launched = nullptr;
}

reshard::Group& reshard::test::world() { return *launched; }

int main(int argc, char** argv) {
  const auto group = reshard::join_launched_ranks(true);
  launched = group.get();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
