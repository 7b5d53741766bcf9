// The shortest host program. Start it with: tutti run -n 4 -- ./hello

#include <iostream>
#include <tutti/tutti.hpp>

int main() try {
  tutti::Communicator comm{tutti::Options::from_env()};
  int sum = comm.rank() + 1;
  comm.allreduce(&sum, &sum, 1);
  if (comm.rank() == 0) std::cout << "1 + ... + " << comm.size() << " = " << sum << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
