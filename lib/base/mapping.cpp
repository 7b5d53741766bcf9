#include "lib/base/mapping.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

#include "lib/base/error.hpp"
#include "lib/base/standard_streams.hpp"

namespace tutti::detail {

Mapping::Mapping(const Fd& file, std::size_t bytes) : memory_(nullptr, Unmap{bytes}) {
  if (struct stat status{}; file && (fstat(file.get(), &status) != 0 || std::cmp_less(status.st_size, bytes)))
    fail("a memory file holds {} bytes; expected {}", status.st_size, bytes);
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
  if (memory == MAP_FAILED) fail("cannot map {} bytes: {}", bytes, errno_text());
  memory_.reset(static_cast<std::byte*>(memory));
  madvise(memory, bytes, MADV_DONTFORK);
  madvise(memory, bytes, MADV_HUGEPAGE);
}

void Mapping::Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

Fd make_memory_file(std::size_t bytes, const char* label) {
  reserve_standard_streams();
  Fd file{or_fail(memfd_create(label, MFD_CLOEXEC), "make a memory file")};
  or_fail(ftruncate(file.get(), static_cast<off_t>(bytes)), "size a memory file");
  return file;
}

}  // namespace tutti::detail
