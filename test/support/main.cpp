#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  Catch::Session session;
#if CATCH_VERSION_MAJOR < 3
  session.configData().warnings = Catch::WarnAbout::NoTests;  // a filter that matches nothing must not pass
#endif
  return session.run(argc, argv);
}
