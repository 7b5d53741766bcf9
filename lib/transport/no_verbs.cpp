// Takes the place of verbs_*.cpp in a build without libibverbs.

#include "lib/system/error.hpp"
#include "lib/transport/nic.hpp"

namespace tutti::detail {

NicSurvey survey_nics(const NameList& list) {
  if (const auto name = list.stray({}))
    fail("RDMA device {:?} is unknown: this build of tutti has no verbs transport", *name);
  return {};
}

}  // namespace tutti::detail
