#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  Catch::Session session;
  // Ranks that are processes must run the same cases, in the same order.
  session.configData().rngSeed = 1;
#if CATCH_VERSION_MAJOR < 3
  session.configData().warnings = Catch::WarnAbout::NoTests;  // a filter that matches nothing must not pass
#else
  session.configData().runOrder = Catch::TestRunOrder::Declared;
#endif
  return session.run(argc, argv);
}
