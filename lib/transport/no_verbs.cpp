// Takes the place of verbs_*.cpp in a build without libibverbs.

#include "lib/transport/nic.hpp"

namespace tutti::detail {

NicList discover_nics(const NameList&, GidChoice) { return {{}, {}, {}, "this build of tutti has no verbs transport"}; }

}  // namespace tutti::detail
