/// Assertions that several suites share.
#pragma once

#include <functional>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace reshard::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// The message of the `Error` that `work` throws, or "no error".
[[nodiscard]] std::string error_of(const std::function<void()>& work);

/// Gives a number from `least` to `most`. RapidCheck chooses it, and shrinks it when a property fails.
[[nodiscard]] std::int64_t pick(std::int64_t least, std::int64_t most);
/// Fails the property that is being checked, unless the claim holds.
void require(bool holds, const std::string& claim);
/// Runs `property` on a few hundred cases, which are the same in every run.
void check_property(const std::function<void()>& property);

}  // namespace reshard::test
