// Named in LD_AUDIT, this keeps the loader from finding any library that has $HIDDEN_LIBRARY in its path.

#include <link.h>

#include <cstdlib>
#include <cstring>

unsigned la_version(unsigned version) { return version; }

char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned /*flag*/) {
  const char* hidden = std::getenv("HIDDEN_LIBRARY");
  return hidden && std::strstr(name, hidden) ? nullptr : const_cast<char*>(name);
}
