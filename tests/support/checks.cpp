#include "support/checks.hpp"

#include <rapidcheck.h>

#include "reshard/error.hpp"

namespace reshard::test {

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::int64_t pick(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

void require(bool holds, const std::string& claim) {
  if (!holds) RC_FAIL("expected " + claim);
}

void check_property(const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 20240229;
  parameters.maxSuccess = 300;
  const auto result = rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata(), parameters);
  if (result.is<rc::detail::SuccessResult>()) return;
  std::ostringstream text;
  rc::detail::printResultMessage(result, text);
  ADD_FAILURE() << text.str();
}

}  // namespace reshard::test
