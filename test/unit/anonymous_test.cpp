#include "tools/doctor/anonymous.hpp"

#include "support/catch.hpp"

namespace tutti::test {
namespace {

TEST_CASE("an anonymous report has aliases for hosts and addresses, and keeps the rest") {
  doctor::Anonymiser anonymise{{"spark-a.lab.example", "spark", "spark", "10.0.0.9", ""}};
  CHECK(anonymise("[0] spark-a, Spark.local:29500 and spark.") == "[0] host0, host1:29500 and host1.");
  CHECK(anonymise("(10.0.0.9, GID 3) 10.0.0.1:80: [fe80::1%eth0]:9 fd00::2: ::ffff:10.0.0.1 10.0.0.9/24.") ==
        "(address0, GID 3) address1:80: [address2%eth0]:9 address3: address4 address0/24.");
  const std::string rest = "tutti 0.1.0: sparkle, 0002:01:00.1 at 2.5 GT/s, 1=0/2;0=1/3 ...\n";
  CHECK(anonymise(rest) == rest);
}

}  // namespace
}  // namespace tutti::test
